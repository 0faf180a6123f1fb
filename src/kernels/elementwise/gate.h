/* The gating pass, forward and backward, and what the monitor counts. */
#ifndef SWIGLU_KERNELS_ELEMENTWISE_GATE_H
#define SWIGLU_KERNELS_ELEMENTWISE_GATE_H

#include <math.h>

#include "kernels/elementwise/curves.h"

INLINE vf limited_up(const activation *act, vf up) {
    return v_clamp(up, v_splat(act->up_limit)) + act->up_offset;
}

INLINE point limited_gate(curve which, const activation *act, vf g) {
    return evaluate(which, v_at_most(g, v_splat(act->gate_max)), v_splat(act->beta));
}

INLINE void plain_step(curve which, const activation *act, const gate_span *s, size_t i, size_t n) {
    const point p = evaluate(which, v_load_some(s->gate + i, n), v_splat(act->beta));
    v_store_some(s->hidden + i, p.value, n);
}

INLINE void gated_step(curve which, const activation *act, const gate_span *s, size_t i, size_t n) {
    const point p = limited_gate(which, act, v_load_some(s->gate + i, n));
    const vf up = limited_up(act, v_load_some(s->up + i, n));
    if (s->activated) v_store_some(s->activated + i, p.value, n);
    v_store_some(s->hidden + i, p.value * up, n);
}

INLINE void plain_backward_step(curve which, const activation *act, const gate_span *s, size_t i,
                                size_t n) {
    const point p = evaluate(which, v_load_some(s->gate + i, n), v_splat(act->beta));
    const vf dhidden = v_load_some(s->dhidden + i, n);
    if (s->hidden) v_store_some(s->hidden + i, p.value, n);
    v_store_some(s->dgate + i, p.slope * dhidden, n);
}

/* As in PyTorch, a value exactly at its limit still passes the gradient. */
INLINE void gated_backward_step(curve which, const activation *act, const gate_span *s, size_t i,
                                size_t n) {
    const vf zero = {0};
    const vf g = v_load_some(s->gate + i, n);
    const vf u = v_load_some(s->up + i, n);
    const vf dhidden = v_load_some(s->dhidden + i, n);
    const point p = limited_gate(which, act, g);
    const vf up = limited_up(act, u);
    if (s->hidden) v_store_some(s->hidden + i, p.value * up, n);
    if (s->dgate)
        v_store_some(s->dgate + i,
                     v_if_less(v_splat(act->gate_max), g, zero, p.slope * (up * dhidden)), n);
    if (s->dup)
        v_store_some(s->dup + i,
                     v_if_less(v_splat(act->up_limit), v_abs(u), zero, p.value * dhidden), n);
}

/* SiLU is one long chain, of which a CPU cannot overlap enough. Loading several vectors before any
 * is stored lets the compiler interleave theirs. Moves the span past the values that it did. */
INLINE void silu_in_runs(gate_span *s) {
    enum { VECTORS = ACCUMULATORS / 3, RUN = VECTORS * LANES };
    for (; s->n >= RUN; s->n -= RUN, s->gate += RUN, s->hidden += RUN) {
        vf g[VECTORS];
        UNROLLED for (size_t v = 0; v < VECTORS; v++) { g[v] = v_load(s->gate + v * LANES); }
        UNROLLED for (size_t v = 0; v < VECTORS; v++) { g[v] = silu(g[v]).value; }
        UNROLLED for (size_t v = 0; v < VECTORS; v++) { v_store(s->hidden + v * LANES, g[v]); }
    }
}

/* The structs come by value, or each store would make the compiler load their fields again. */
INLINE void gate_with(curve which, activation act, gate_span s) {
    if (which == CURVE_SILU && !s.up) silu_in_runs(&s);
    if (s.up)
        FOR_EACH_VECTOR(s.n, gated_step, which, &act, &s);
    else
        FOR_EACH_VECTOR(s.n, plain_step, which, &act, &s);
}

INLINE void gate_backward_with(curve which, activation act, gate_span s) {
    if (s.up)
        FOR_EACH_VECTOR(s.n, gated_backward_step, which, &act, &s);
    else
        FOR_EACH_VECTOR(s.n, plain_backward_step, which, &act, &s);
}

static void gate(const activation *act, const gate_span *span) {
    switch (act->curve) { CURVE_CASES(gate_with, *act, *span); }
}

static void gate_backward(const activation *act, const gate_span *span) {
    switch (act->curve) { CURVE_CASES(gate_backward_with, *act, *span); }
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
