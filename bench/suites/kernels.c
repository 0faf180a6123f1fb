/* The element-wise kernels against the loops that people write, on one thread and in cache. */
#include "suites/suites.h"

#include "reference.h"
#include "rows.h"
#include "support.h"
#include "synthetic.h"

#include <math.h>
#include <stdlib.h>

enum { ELEMENTS = 2048 };

struct arrays {
    float x[ELEMENTS], other[ELEMENTS], y[ELEMENTS]; /* `other` is up, or the incoming gradient */
};

static float plain_silu_of(float x) { return x / (1 + expf(-x)); }

static void plain_silu(void *arg) {
    struct arrays *a = arg;
    for (size_t i = 0; i < ELEMENTS; i++) a->y[i] = plain_silu_of(a->x[i]);
}

static void plain_silu_backward(void *arg) {
    struct arrays *a = arg;
    for (size_t i = 0; i < ELEMENTS; i++) {
        float sigmoid = 1 / (1 + expf(-a->x[i]));
        a->y[i] = a->other[i] * sigmoid * (1 + a->x[i] * (1 - sigmoid));
    }
}

static void plain_gating(void *arg) {
    struct arrays *a = arg;
    for (size_t i = 0; i < ELEMENTS; i++) a->y[i] = plain_silu_of(a->x[i]) * a->other[i];
}

static void plain_gelu(void *arg) {
    struct arrays *a = arg;
    for (size_t i = 0; i < ELEMENTS; i++)
        a->y[i] = 0.5F * a->x[i] * (1 + erff(a->x[i] * (float)M_SQRT1_2));
}

static void plain_gelu_tanh(void *arg) {
    struct arrays *a = arg;
    for (size_t i = 0; i < ELEMENTS; i++) {
        float x = a->x[i];
        a->y[i] = 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
    }
}

static void our_silu(void *arg) {
    struct arrays *a = arg;
    swiglu_silu(ELEMENTS, a->x, a->y);
}

static void our_silu_backward(void *arg) {
    struct arrays *a = arg;
    swiglu_silu_backward(ELEMENTS, a->x, a->other, a->y);
}

static void our_gating(void *arg) {
    struct arrays *a = arg;
    swiglu_gating gating = {
        .tokens = 1, .width = ELEMENTS, .gate = a->x, .up = a->other, .hidden = a->y, .threads = 1};
    require(swiglu_gate(&(swiglu_activation){0}, &gating));
}

static void our_gelu(void *arg) {
    struct arrays *a = arg;
    swiglu_gelu(ELEMENTS, a->x, a->y);
}

static void our_gelu_tanh(void *arg) {
    struct arrays *a = arg;
    swiglu_gelu_tanh(ELEMENTS, a->x, a->y);
}

struct kernel {
    const char *name;
    void (*ours)(void *arrays), (*plain)(void *arrays);
    swiglu_function function;
    enum { VALUE, GATED, SLOPE } result;
};

static const struct kernel kernels[] = {
    {"silu", our_silu, plain_silu, SWIGLU_SWISH, VALUE},
    {"silu-backward", our_silu_backward, plain_silu_backward, SWIGLU_SWISH, SLOPE},
    {"gating", our_gating, plain_gating, SWIGLU_SWISH, GATED},
    {"gelu", our_gelu, plain_gelu, SWIGLU_GELU, VALUE},
    {"gelu-tanh", our_gelu_tanh, plain_gelu_tanh, SWIGLU_GELU_TANH, VALUE}};

static double error_of(const struct kernel *kernel, void (*run)(void *arrays), struct arrays *a) {
    swiglu_activation activation = {.function = kernel->function};
    double expected[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++) {
        double factor = kernel->result == VALUE ? 1 : a->other[i];
        expected[i] =
            factor * (kernel->result == SLOPE ? reference_slope(&activation, a->x[i])
                                              : reference_hidden(&activation, a->x[i], 1));
        a->y[i] = NAN;
    }
    run(a);
    return relative_error(ELEMENTS, a->y, expected, ELEMENTS);
}

static bool time_kernel(const struct options *options, const struct kernel *kernel,
                        struct arrays *a) {
    const double tolerance = 1e-6; /* 8 ULP */
    double error = error_of(kernel, kernel->ours, a),
           plain_error = error_of(kernel, kernel->plain, a);
    if (!check_error(kernel->name, error, tolerance) ||
        !check_error("a plain loop", plain_error, tolerance))
        return false;
    struct racer timed[] = {{.run = kernel->ours, .state = a}, {.run = kernel->plain, .state = a}};
    race(options, timed, COUNT_OF(timed));

    json_object *row = new_object();
    put_text(row, "kernel", kernel->name);
    put_number(row, "elements", ELEMENTS);
    add_timing(row, &timed[0]);
    put_number(row, "ns_per_element", 1e9 * timed[0].seconds / ELEMENTS);
    put_number(row, "plain_ns_per_element", 1e9 * timed[1].seconds / ELEMENTS);
    add_ratio(row, "speedup_over_plain", &timed[1], &timed[0]);
    put_number(row, "error", error);
    report_row(row);
    return true;
}

bool kernels_suite(const struct options *options) {
    static const struct column columns[] = {{"kernel", "kernel", AS_TEXT, 13},
                                            {"ns_per_element", "ns/element", AS_NUMBER, 0},
                                            {"spread", "spread", AS_PERCENT, 0},
                                            {"plain_ns_per_element", "plain loop", AS_NUMBER, 0},
                                            {"speedup_over_plain", "speed-up", AS_RATIO, 0},
                                            ERROR_COLUMN,
                                            {0}};
    struct arrays *a = allocate_resident(1, sizeof *a);
    fill_random(ELEMENTS, a->x, 2, 1);
    fill_random(ELEMENTS, a->other, 1, 2);
    report_table("kernels", columns,
                 "Kernels against plain expf, erff and tanhf loops: one thread, in cache");
    bool all_right = true;
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        all_right &= time_kernel(options, &kernels[i], a);
    free(a);
    return all_right;
}
