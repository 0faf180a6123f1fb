/* The gating pass, forward and backward, and what the monitor counts. */
#ifndef SWIGLU_KERNELS_ELEMENTWISE_GATE_H
#define SWIGLU_KERNELS_ELEMENTWISE_GATE_H

#include <math.h>

#include "kernels/elementwise/curves.h"

/* There is one loop for each curve, form and direction. Limits and optional outputs are branches
 * within it, which go the same way at each step, and all loops share one tail. */

INLINE vf limited_up(const activation *act, vf up) {
    return v_clamp(up, v_splat(act->up_limit)) + act->up_offset;
}

INLINE point evaluate_gate(curve which, const activation *act, vf g) {
    if (act->limited) g = v_at_most(g, v_splat(act->gate_max));
    return evaluate(which, g, v_splat(act->beta));
}

INLINE void plain_step(curve which, const activation *act, const gate_span *s, size_t i) {
    v_store(s->hidden + i, evaluate(which, v_load(s->gate + i), v_splat(act->beta)).value);
}

INLINE void gated_step(curve which, const activation *act, const gate_span *s, size_t i) {
    vf value = evaluate_gate(which, act, v_load(s->gate + i)).value;
    vf up = v_load(s->up + i);
    if (act->limited) up = limited_up(act, up);
    if (act->caps_function) value = v_at_most(value, v_splat(act->function_max));
    if (s->activated) v_store(s->activated + i, value);
    v_store(s->hidden + i, value * up);
}

INLINE void plain_backward_step(curve which, const activation *act, const gate_span *s, size_t i) {
    const point p = evaluate(which, v_load(s->gate + i), v_splat(act->beta));
    const vf dhidden = v_load(s->dhidden + i);
    if (s->hidden) v_store(s->hidden + i, p.value);
    v_store(s->dgate + i, p.slope * dhidden);
}

/* As in PyTorch, a value exactly at its limit still passes the gradient. */
INLINE void gated_backward_step(curve which, const activation *act, const gate_span *s, size_t i) {
    const vf zero = {0};
    const vf g = v_load(s->gate + i);
    const point p = evaluate_gate(which, act, g);
    const vf u = v_load(s->up + i);
    const vf dhidden = v_load(s->dhidden + i);
    const vf up = act->limited ? limited_up(act, u) : u;
    vf value = p.value;
    vf dgate = p.slope * (up * dhidden);
    if (act->caps_function) {
        dgate = v_if_less(v_splat(act->function_max), value, zero, dgate);
        value = v_at_most(value, v_splat(act->function_max));
    }
    vf dup = value * dhidden;
    if (act->limited) {
        dgate = v_if_less(v_splat(act->gate_max), g, zero, dgate);
        dup = v_if_less(v_splat(act->up_limit), v_abs(u), zero, dup);
    }
    if (s->hidden) v_store(s->hidden + i, value * up);
    if (s->dgate) v_store(s->dgate + i, dgate);
    if (s->dup) v_store(s->dup + i, dup);
}

/* SiLU is one long chain, of which a CPU cannot overlap enough. Loading several vectors before any
 * is stored lets the compiler interleave theirs. Returns how many values it did. */
INLINE size_t silu_interleaved(size_t n, const float *from, float *to) {
    enum { VECTORS = ACCUMULATORS / 3, STEP = VECTORS * LANES };
    size_t i = 0;
    for (; i + STEP <= n; i += STEP) {
        vf g[VECTORS];
        UNROLLED for (size_t v = 0; v < VECTORS; v++) { g[v] = v_load(from + i + v * LANES); }
        UNROLLED for (size_t v = 0; v < VECTORS; v++) { g[v] = silu(g[v]).value; }
        UNROLLED for (size_t v = 0; v < VECTORS; v++) { v_store(to + i + v * LANES, g[v]); }
    }
    return i;
}

/* The structs come by value, or each store would make the compiler load their fields again. */
INLINE void forward_loop(curve which, activation act, gate_span s) {
    size_t i = which == CURVE_SILU && !s.up ? silu_interleaved(s.n, s.gate, s.hidden) : 0;
    if (which != CURVE_IDENTITY && s.up) {
        ROLLED for (; i + LANES <= s.n; i += LANES) gated_step(which, &act, &s, i);
    } else {
        ROLLED for (; i + LANES <= s.n; i += LANES) plain_step(which, &act, &s, i);
    }
}

INLINE void backward_loop(curve which, activation act, gate_span s) {
    if (which != CURVE_IDENTITY && s.up) {
        ROLLED for (size_t i = 0; i + LANES <= s.n; i += LANES)
            gated_backward_step(which, &act, &s, i);
    } else {
        ROLLED for (size_t i = 0; i + LANES <= s.n; i += LANES)
            plain_backward_step(which, &act, &s, i);
    }
}

/* These two do the span's whole vectors. */
__attribute__((noinline)) static void forward_vectors(const activation *act,
                                                      const gate_span *span) {
    switch (act->curve) { CURVE_CASES(forward_loop, *act, *span); }
}

__attribute__((noinline)) static void backward_vectors(const activation *act,
                                                       const gate_span *span) {
    switch (act->curve) { CURVE_CASES(backward_loop, *act, *span); }
}

typedef void vectors_fn(const activation *act, const gate_span *span);

/* The rest goes through the same code in a padded copy, and so gets the same bits. */
__attribute__((noinline)) static void gate_tail(vectors_fn *vectors, const activation *act,
                                                const gate_span *span) {
    enum { INPUTS = 3, OUTPUTS = 4 };
    const size_t first = span->n / LANES * LANES, bytes = span->n % LANES * sizeof(float);
    const float *const inputs[INPUTS] = {span->gate, span->up, span->dhidden};
    float *const outputs[OUTPUTS] = {span->hidden, span->activated, span->dgate, span->dup};
    float in[INPUTS][LANES] = {0}, out[OUTPUTS][LANES];
    ROLLED for (size_t i = 0; i < INPUTS; i++) {
        if (inputs[i]) memcpy(in[i], inputs[i] + first, bytes);
    }
    vectors(act, &(gate_span){.n = LANES,
                              .gate = in[0],
                              .up = span->up ? in[1] : NULL,
                              .dhidden = in[2],
                              .hidden = out[0],
                              .activated = out[1],
                              .dgate = out[2],
                              .dup = out[3]});
    /* Without an up there is no `activated` and no `dup`, whatever the span holds. */
    ROLLED for (size_t i = 0; i < OUTPUTS; i += span->up ? 1 : 2) {
        if (outputs[i]) memcpy(outputs[i] + first, out[i], bytes);
    }
}

static void gate(const activation *act, const gate_span *span) {
    forward_vectors(act, span);
    if (span->n % LANES) gate_tail(forward_vectors, act, span);
}

static void gate_backward(const activation *act, const gate_span *span) {
    backward_vectors(act, span);
    if (span->n % LANES) gate_tail(backward_vectors, act, span);
}

typedef struct lane_tally {
    vf sum;
    vu max, near_zero, non_finite;
} lane_tally;

/* Sums are kept scaled down, so that a span of huge values has a finite mean. */
#define TALLY_SCALE 0x1p-12F

INLINE void count_step(const float *values, float threshold, lane_tally *t, size_t i, size_t n) {
    const vf zero = {0};
    const vf size = v_abs(v_load_some(values + i, n));
    const vf finite = v_if_less(size, v_splat(INFINITY), size, zero);
    t->sum = v_accumulate(finite, v_splat(TALLY_SCALE), t->sum);
    t->max = v_max_unsigned(t->max, (vu)finite);
    t->near_zero -= (vu)(size < threshold);
    t->non_finite -= (vu)((vi)size >= 0x7F800000);
}

static void count_magnitudes(size_t n, const float *values, float threshold, tally *totals) {
    lane_tally lanes = {0};
    FOR_EACH_VECTOR(n, count_step, values, threshold, &lanes);
    double sum = 0;
    for (size_t i = 0; i < LANES; i++) sum += lanes.sum[i];
    totals->sum += sum / TALLY_SCALE;
    const float max = float_of(v_max_across(lanes.max));
    if (max > totals->max) totals->max = max;
    const size_t padding = round_up(n, LANES) - n; /* loaded as zeros */
    totals->near_zero += v_sum_across(lanes.near_zero) - padding;
    totals->non_finite += v_sum_across(lanes.non_finite);
}

#endif
