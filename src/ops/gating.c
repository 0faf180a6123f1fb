/* Level 1: the element-wise calls. */
#include "base/fp_mode.h"
#include "ops/config.h"

static void apply(curve which, gate_span span) {
    const activation act = {.curve = which};
    const kernels *k = active_kernels();
    const fp_mode callers = fp_enter(FP_FLUSH);
    (span.dhidden ? k->gate_backward : k->gate)(&act, &span);
    fp_restore(callers);
}

void swiglu_silu(size_t n, const float *x, float *y) {
    apply(CURVE_SILU, (gate_span){.n = n, .gate = x, .hidden = y});
}

void swiglu_gelu(size_t n, const float *x, float *y) {
    apply(CURVE_GELU, (gate_span){.n = n, .gate = x, .hidden = y});
}

void swiglu_gelu_tanh(size_t n, const float *x, float *y) {
    apply(CURVE_GELU_TANH, (gate_span){.n = n, .gate = x, .hidden = y});
}

void swiglu_silu_backward(size_t n, const float *x, const float *dy, float *dx) {
    apply(CURVE_SILU, (gate_span){.n = n, .gate = x, .dhidden = dy, .dgate = dx});
}

void swiglu_gelu_backward(size_t n, const float *x, const float *dy, float *dx) {
    apply(CURVE_GELU, (gate_span){.n = n, .gate = x, .dhidden = dy, .dgate = dx});
}

void swiglu_gelu_tanh_backward(size_t n, const float *x, const float *dy, float *dx) {
    apply(CURVE_GELU_TANH, (gate_span){.n = n, .gate = x, .dhidden = dy, .dgate = dx});
}

typedef struct gating_job {
    activation act;
    swiglu_gating arrays; /* with its strides filled in */
    const swiglu_gating_grads *grads;
    team workers;
} gating_job;

/* A range counts values, not rows, so that one long row is shared out too. */
static void gate_values(void *arg, size_t begin, size_t end) {
    const gating_job *job = arg;
    const swiglu_gating *a = &job->arrays;
    const swiglu_gating_grads *grads = job->grads;
    size_t column = begin % a->width;
    for (size_t row = begin / a->width; begin < end; row++, column = 0) {
        const size_t gate = row * a->gate_stride + column;
        const size_t up = row * a->up_stride + column;
        const size_t hidden = row * a->hidden_stride + column;
        gate_span span = {.n = min_size(a->width - column, end - begin),
                          .gate = a->gate + gate,
                          .up = a->up + up};
        if (grads) {
            span.dhidden = grads->dhidden + hidden;
            span.dgate = grads->dgate ? grads->dgate + gate : NULL;
            span.dup = grads->dup ? grads->dup + up : NULL;
            active_kernels()->gate_backward(&job->act, &span);
        } else {
            span.hidden = a->hidden + hidden;
            active_kernels()->gate(&job->act, &span);
        }
        begin += span.n;
    }
}

static swiglu_status check_gating(const swiglu_activation *act, const swiglu_gating *gating,
                                  array_list *arrays, gating_job *job) {
    TRY(swiglu_check_activation(act, &job->act));
    REQUIRE(gating, "gating");
    TRY(check_dimension("width", gating->width));
    TRY(swiglu_make_team(gating->threads, gating->parallel_for, gating->pool, &job->workers));
    swiglu_gating *a = &job->arrays;
    *a = *gating;
    a->gate_stride = or_default(a->gate_stride, a->width);
    a->up_stride = or_default(a->up_stride, a->width);
    a->hidden_stride = or_default(a->hidden_stride, a->width);
    arrays->count = 0;
    TRY(swiglu_check_array(arrays,
                           floats("gate", a->gate, a->tokens, a->width, a->gate_stride, IN_PLACE)));
    return swiglu_check_array(arrays,
                              floats("up", a->up, a->tokens, a->width, a->up_stride, IN_PLACE));
}

static swiglu_status run_gating(gating_job *job) {
    swiglu_run_ranges(&job->workers, job->arrays.tokens * job->arrays.width, VALUES_PER_CLAIM,
                      gate_values, job);
    return SWIGLU_OK;
}

swiglu_status swiglu_gate(const swiglu_activation *act, const swiglu_gating *gating) {
    gating_job job = {0};
    array_list arrays;
    TRY(check_gating(act, gating, &arrays, &job));
    TRY(swiglu_check_array(&arrays, floats("hidden", gating->hidden, gating->tokens, gating->width,
                                           gating->hidden_stride, WRITTEN | IN_PLACE)));
    return run_gating(&job);
}

swiglu_status swiglu_gate_backward(const swiglu_activation *act, const swiglu_gating *gating,
                                   const swiglu_gating_grads *grads) {
    gating_job job = {.grads = grads};
    array_list arrays;
    TRY(check_gating(act, gating, &arrays, &job));
    REQUIRE(grads, "grads");
    const size_t tokens = gating->tokens;
    const size_t width = gating->width;
    const unsigned output = WRITTEN | IN_PLACE | OPTIONAL;
    TRY(swiglu_check_array(&arrays, floats("dhidden", grads->dhidden, tokens, width,
                                           gating->hidden_stride, IN_PLACE)));
    TRY(swiglu_check_array(
        &arrays, floats("dgate", grads->dgate, tokens, width, gating->gate_stride, output)));
    TRY(swiglu_check_array(&arrays,
                           floats("dup", grads->dup, tokens, width, gating->up_stride, output)));
    return run_gating(&job);
}
