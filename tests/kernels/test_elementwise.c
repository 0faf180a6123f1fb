/* The void kernels. sweep.c measures their accuracy. */
#include "support/support.h"

typedef struct kernel {
    const char *name;
    swiglu_activation activation;
    void (*forward)(size_t, const float *, float *);
    void (*backward)(size_t, const float *, const float *, float *);
} kernel;

static const kernel silu = {"silu", {.function = SWIGLU_SWISH}, swiglu_silu, swiglu_silu_backward};
static const kernel gelu = {"gelu", {.function = SWIGLU_GELU}, swiglu_gelu, swiglu_gelu_backward};
static const kernel gelu_tanh = {
    "gelu_tanh", {.function = SWIGLU_GELU_TANH}, swiglu_gelu_tanh, swiglu_gelu_tanh_backward};
static const kernel *const kernels[] = {&silu, &gelu, &gelu_tanh};

static float value(const kernel *k, float x) {
    k->forward(1, &x, &x);
    return x;
}

static float slope(const kernel *k, float x) {
    k->backward(1, &x, &(float){1}, &x);
    return x;
}

#define assert_relative(actual, expected, roundoffs)                                               \
    assert_near(actual, expected, (roundoffs)*ROUNDOFF *fabs(expected))

TEST(infinities_and_nan) {
    for (size_t k = 0; k < COUNT(kernels); k++) {
        describe_case("%s", kernels[k]->name);
        assert_near(value(kernels[k], INFINITY), INFINITY, 0);
        assert_near(value(kernels[k], -INFINITY), 0, 0);
        assert_near(slope(kernels[k], INFINITY), 1, 0);
        assert_near(slope(kernels[k], -INFINITY), 0, 0);
        const float nans[] = {NAN, -NAN, float_of(0x7f800001), float_of(0xffffffff)};
        for (size_t i = 0; i < COUNT(nans); i++)
            assert_true(isnan(value(kernels[k], nans[i])) && isnan(slope(kernels[k], nans[i])));
    }
}

TEST(nothing_overflows_on_the_way) {
    for (size_t k = 0; k < COUNT(kernels); k++) {
        describe_case("%s", kernels[k]->name);
        assert_near(value(kernels[k], FLT_MAX), FLT_MAX, 0);
        assert_near(value(kernels[k], -FLT_MAX), 0, 0);
        assert_near(slope(kernels[k], FLT_MAX), 1, 0);
        assert_near(slope(kernels[k], -FLT_MAX), 0, 0);
        assert_near(slope(kernels[k], 100), 1, 0);
        assert_near(slope(kernels[k], -100), 0, FLT_MIN);
    }
    assert_near(value(&gelu_tanh, 11), 11, 0);
    assert_near(value(&gelu_tanh, -14), 0, 0);
}

TEST(the_left_tail_is_kept) {
    assert_relative(value(&silu, -90), -7.3746114e-38, 8);
    assert_relative(value(&gelu, -0x1p-125f), -0x1p-126, 8);
}

TEST(the_two_gelus_differ) {
    assert_relative(value(&gelu, -3), -0.0040496941, 32);
    assert_relative(value(&gelu_tanh, -3), -0.0036373921, 32);
}

TEST(values_and_slopes_match_the_reference) {
    enum { N = 2000 };
    const float *x = random_floats(N, 9), *dy = random_floats(N, 2);
    float *out = guarded_floats(N);
    for (size_t k = 0; k < COUNT(kernels); k++) {
        describe_case("%s", kernels[k]->name);
        const swiglu_activation *activation = &kernels[k]->activation;
        kernels[k]->forward(N, x, out);
        assert_matches(out, 0, reference_activate(activation, table_of(x, 1, N, 0)));
        kernels[k]->backward(N, x, dy, out);
        for (size_t i = 0; i < N; i++)
            assert_near(out[i], reference_slope(activation, x[i]) * dy[i],
                        12 * ROUNDOFF * fabsf(dy[i]));
    }
}

/* Equal inputs give equal bits, in a vector or alone, and in place. */
static void check_length(const kernel *k, size_t n) {
    describe_case("%s of %zu", k->name, n);
    float *x = random_floats(n, 8), *dy = random_floats(n, 2);
    float *y = guarded_floats(n), *dx = guarded_floats(n), *alone = guarded_floats(n);
    k->forward(n, x, y);
    for (size_t i = 0; i < n; i++) k->forward(1, x + i, alone + i);
    assert_same_bits(y, alone, n);
    k->backward(n, x, dy, dx);
    for (size_t i = 0; i < n; i++) k->backward(1, x + i, dy + i, alone + i);
    assert_same_bits(dx, alone, n);
    k->backward(n, x, dy, dy);
    assert_same_bits(dy, dx, n);
    k->forward(n, x, x);
    assert_same_bits(x, y, n);
    release_guarded();
}

TEST(every_tail_length_at_a_guard_page) {
    for (size_t k = 0; k < COUNT(kernels); k++)
        for (size_t n = 0; n <= 130; n++) check_length(kernels[k], n);
    guard_side(GUARD_BEFORE);
    for (size_t n = 0; n <= 33; n++) check_length(&silu, n);
}

int main(void) {
    return RUN_TESTS(CASE(infinities_and_nan), CASE(nothing_overflows_on_the_way),
                     CASE(the_left_tail_is_kept), CASE(the_two_gelus_differ),
                     CASE(values_and_slopes_match_the_reference),
                     CASE(every_tail_length_at_a_guard_page));
}
