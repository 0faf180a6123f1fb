/* Measures the worst error of each activation and derivative over all 2^32 floats.
 *
 *     sweep [STEP [NAME]]     takes every STEP-th run of 256 floats, for one function or all
 *
 * Errors are in units in the last place of the true result. An input or a result below FLT_MIN may
 * count as zero. The derivative of g p(g) is p(g) + g p'(g), which cancels where it crosses zero,
 * so its unit is that of the result or of p(g), whichever is larger. */
#include <stdio.h>
#include <stdlib.h>

#include "support/support.h"

enum { RUN = 256, RUNS = 1 << 24 };

typedef struct subject {
    const char *name;
    swiglu_activation activation;
    double value_bound, slope_bound;
    /* Null where only swiglu_gate has the function. */
    void (*value)(size_t, const float *, float *);
    void (*slope)(size_t, const float *, const float *, float *);
} subject;

static const subject subjects[] = {
    {"silu", {.function = SWIGLU_SWISH}, 4, 8, swiglu_silu, swiglu_silu_backward},
    {"gelu", {.function = SWIGLU_GELU}, 10, 10, swiglu_gelu, swiglu_gelu_backward},
    {"gelu-tanh",
     {.function = SWIGLU_GELU_TANH},
     5,
     12,
     swiglu_gelu_tanh,
     swiglu_gelu_tanh_backward},
    {"sigmoid", {.function = SWIGLU_SIGMOID}, 5, 5, NULL, NULL},
    {"swish-1.702", {.beta = 1.702f}, 5, 8, NULL, NULL},
    {"relu-squared", {.function = SWIGLU_RELU_SQUARED}, 0.51, 0.51, NULL, NULL},
    {"silu-to-7", {.function_max = 7}, 4, 8, NULL, NULL},
};

typedef struct search {
    const subject *subject;
    bool slope;
    double worst;
    float worst_input;
} search;

static float ones[RUN];

static void evaluate(const search *s, const float *x, float *y) {
    const swiglu_activation *activation = &s->subject->activation;
    const swiglu_gating gating = {
        .tokens = 1, .width = RUN, .gate = x, .up = ones, .hidden = y, .threads = 1};
    if (s->subject->value && s->slope)
        s->subject->slope(RUN, x, ones, y);
    else if (s->subject->value)
        s->subject->value(RUN, x, y);
    else if (s->slope)
        assert_ok(swiglu_gate_backward(activation, &gating,
                                       &(swiglu_gating_grads){.dhidden = ones, .dgate = y}));
    else
        assert_ok(swiglu_gate(activation, &gating));
}

static double truth(const search *s, double x) {
    return (s->slope ? reference_slope : reference_activation)(&s->subject->activation, x);
}

/* The magnitude below which the unit stops shrinking. */
static double least_magnitude(const search *s, double x) {
    const swiglu_activation *activation = &s->subject->activation;
    if (!s->slope || activation->function == SWIGLU_SIGMOID || x == 0) return FLT_MIN;
    return fmax(reference_activation(activation, x) / x, FLT_MIN);
}

static double unit_at(double value, double least) {
    double magnitude = fabs(value) > least ? fabs(value) : least;
    uint64_t bits = 0;
    memcpy(&bits, &magnitude, sizeof bits);
    bits &= 0x7ff0000000000000;
    memcpy(&magnitude, &bits, sizeof bits);
    return magnitude * FLT_EPSILON;
}

static void measure(search *s, float x, float y) {
    double error = 0;
    if (isfinite(x)) {
        const double expected = truth(s, fabsf(x) < FLT_MIN ? 0 : x);
        const bool flushed = y == 0 && fabs(expected) < FLT_MIN,
                   overflows = isinf(y) && y == (float)expected;
        if (!flushed && !overflows)
            error = fabs(y - expected) / unit_at(expected, least_magnitude(s, x));
    } else if (isnan(x) && !isnan(y)) {
        error = INFINITY;
    }
    if (error <= s->worst) return;
    s->worst = isnan(error) ? INFINITY : error;
    s->worst_input = x;
}

/* Calling the reference 2^32 times is slow. Within a run the logarithm of a normal result moves by
 * under 0.01, so a cubic through four true values is right to a thousandth of a unit. That clears
 * nearly every run, and only the others are measured float by float. */
static bool may_hold_a_worse_error(const search *s, const float *x, const float *y) {
    if (!isfinite(x[0])) return true;
    const double f0 = truth(s, x[0]), f1 = truth(s, x[85]), f2 = truth(s, x[170]),
                 f3 = truth(s, x[255]);
    const double d1 = f1 - f0, d2 = (f2 - f1 - d1) / 2, d3 = ((f3 - f0) - 3 * (f2 - f1)) / 6;
    const double least = fmin(least_magnitude(s, x[0]), least_magnitude(s, x[255]));
    const bool may_flush = fmax(fabs(f0), fabs(f3)) < FLT_MIN;
    const double allowed = s->worst - 0.001;
    for (int i = 0; i < RUN; i++) {
        const double t = i * (1.0 / 85), expected = f0 + t * (d1 + (t - 1) * (d2 + (t - 2) * d3));
        if (fabs(y[i] - expected) <= allowed * unit_at(expected, least)) continue;
        if (y[i] != 0 || !may_flush) return true;
    }
    return false;
}

static bool sweep(const subject *of, bool slope, size_t step) {
    search s = {.subject = of, .slope = slope, .worst = 0.51}; /* rounding alone gives 0.5 */
    float x[RUN], y[RUN];
    for (size_t run = 0; run < RUNS; run += step) {
        uint32_t bits[RUN];
        for (uint32_t i = 0; i < RUN; i++) bits[i] = (uint32_t)run * RUN + i;
        memcpy(x, bits, sizeof x);
        evaluate(&s, x, y);
        if (!may_hold_a_worse_error(&s, x, y)) continue;
        for (size_t i = 0; i < RUN; i++) measure(&s, x[i], y[i]);
    }
    const double bound = slope ? of->slope_bound : of->value_bound;
    printf("%-12s %-12s %-10s %8.3f ULP at %-16.9g %s %g\n", swiglu_isa(), of->name,
           slope ? "derivative" : "value", s.worst, s.worst_input,
           s.worst <= bound ? "within" : "BEYOND", bound);
    fflush(stdout);
    return s.worst <= bound;
}

int main(int argc, char **argv) {
    const size_t step = argc > 1 ? strtoul(argv[1], NULL, 10) : 1;
    size_t swept = 0, failures = 0;
    for (size_t i = 0; i < RUN; i++) ones[i] = 1;
    for (size_t i = 0; step > 0 && i < COUNT(subjects); i++) {
        if (argc > 2 && strcmp(argv[2], subjects[i].name) != 0) continue;
        failures += !sweep(&subjects[i], false, step);
        failures += !sweep(&subjects[i], true, step);
        swept++;
    }
    if (swept == 0)
        fputs("usage: sweep [STEP "
              "[silu|gelu|gelu-tanh|sigmoid|swish-1.702|relu-squared|silu-to-7]]\n",
              stderr);
    return swept == 0 || failures > 0;
}
