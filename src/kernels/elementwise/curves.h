/* Each activation function and its derivative, for one vector. coefficients.py fits the
 * polynomials; docs/numerics.md has the measured errors. Where a caller ignores the slope, the
 * compiler drops its work. */
#ifndef SWIGLU_KERNELS_ELEMENTWISE_CURVES_H
#define SWIGLU_KERNELS_ELEMENTWISE_CURVES_H

#include "kernels/table.h"
#include "simd/vector.h"

typedef struct point {
    vf value, slope;
} point;

INLINE vf polynomial(vf x, const float *coefficients, size_t count) {
    vf sum = v_splat(coefficients[count - 1]);
    UNROLLED for (size_t i = count - 1; i > 0; i--) {
        sum = v_fma(sum, x, v_splat(coefficients[i - 1]));
    }
    return sum;
}

/* exp(-t) = (1 + r q) / 2^n, with |r| <= ln(2) / 2. Keeping 2^n apart until the last step keeps
 * results whose factors would overflow or vanish, such as silu(-90). */
typedef struct exponential {
    vf n, r, q;
} exponential;

/* exp(-(t + t_low)). An error in t is the result's relative error, and t reaches 100, so callers
 * that compute t pass what its rounding lost. */
INLINE exponential exp_of_minus(vf t, const vf *t_low) {
    static const float expm1_over_r[] = {0.999999702F, 0.499991506F, 0.166676477F, 0.0418978408F,
                                         0.00828971621F};
    const vf n = v_fma(t, v_splat(1.44269504F), v_splat(ROUNDER)) - ROUNDER;
    vf r = v_fma(n, v_splat(0.693147182F), -t);
    r = v_fma(n, v_splat(-1.90465432e-9F), r);
    if (t_low) r -= *t_low;
    return (exponential){n, r, polynomial(r, expm1_over_r, 5)};
}

/* Above the first, sigmoid is 1 and its slope is lost in any sum. Below the second, it is 0 even
 * times FLT_MAX / 16. */
#define SIGMOID_IS_ONE 30.0F
#define SIGMOID_IS_ZERO (-173.0F)

/* sigmoid(t) = 2^n / denominator, and sigmoid(-t) = rest / denominator. */
typedef struct logistic {
    vf n, denominator, rest;
} logistic;

INLINE logistic logistic_of(vf t, const vf *t_low) {
    const exponential e = exp_of_minus(t, t_low);
    const vf one = v_splat(1);
    return (logistic){e.n, v_fma(e.r, e.q, v_ldexp(one, e.n) + one), v_fma(e.r, e.q, one)};
}

/* g sigmoid(t), where g_slope = g dt/dg. */
INLINE point times_sigmoid(vf g, logistic s, vf g_slope) {
    const vf inverse = 1.0F / s.denominator;
    return (point){v_ldexp(g / s.denominator, s.n),
                   v_ldexp(v_fma(g_slope, s.rest * inverse, v_splat(1)) * inverse, s.n)};
}

INLINE point silu(vf g) {
    const vf finite_below = v_at_least(g, v_splat(SIGMOID_IS_ZERO));
    const vf t = v_at_most(finite_below, v_splat(SIGMOID_IS_ONE));
    return times_sigmoid(finite_below, logistic_of(t, NULL), t);
}

INLINE vf within_sigmoid(vf t) {
    return v_at_most(v_at_least(t, v_splat(SIGMOID_IS_ZERO)), v_splat(SIGMOID_IS_ONE));
}

INLINE point swish(vf g, vf beta) {
    const vf zero = {0};
    const vf product = g * beta;
    const vf t = within_sigmoid(product);
    const vf t_low = v_if_less(v_abs(t), v_abs(product), zero, v_fma(g, beta, -t));
    return times_sigmoid(v_if_less(product, t, zero, g), logistic_of(t, &t_low), t);
}

INLINE point sigmoid(vf g) {
    /* On the negative side, where the slope keeps its tail; it is symmetric. */
    const logistic s = logistic_of(v_at_least(-v_abs(g), v_splat(SIGMOID_IS_ZERO)), NULL);
    const vf small = v_ldexp(1.0F / s.denominator, s.n);
    const vf large = 1.0F - small;
    return (point){v_if_less(g, (vf){0}, small, large), small * large};
}

/* tanh's form is g sigmoid(t), with t = g (A + B g^2). */
INLINE point gelu_tanh(vf g) {
    const vf a = v_splat(1.59576917F); /* 2 sqrt(2 / pi) */
    const vf a_low = v_splat(-4.53406803e-8F);
    const vf b = v_splat(0.0713548139F); /* 0.044715 A */
    const vf b_low = v_splat(2.3988324e-9F);
    const vf finite_below = v_at_least(g, v_splat(-12));
    const vf x = v_at_most(finite_below, v_splat(6.5F));
    const vf square = x * x;
    const vf factor = v_fma(b, square, a);
    /* With A cut to a multiple of 2^-20 the difference is exact, so the FMA finds what was lost. */
    const vf a_high = v_splat(0x1.98845p0F);
    vf factor_low = v_fma(b, square, a_high - factor) + ((a - a_high) + a_low);
    factor_low = v_fma(b, v_fma(x, x, -square), v_fma(b_low, square, factor_low));
    const vf t = x * factor;
    const vf t_low = v_fma(x, factor_low, v_fma(x, factor, -t));
    return times_sigmoid(finite_below, logistic_of(t, &t_low), x * v_fma(3.0F * b, square, a));
}

/* g Phi(g), from the tail Phi(-a) = exp(-a^2 / 2) u P(u), with a = |g| and u = 1 / (1 + a / 4). */
INLINE point gelu(vf g) {
    static const float p[] = {0.099749364F,   0.0994660333F,  0.0957227796F, 0.0710865781F,
                              0.0891646221F,  0.00825309474F, 0.033575248F,  0.0479426645F,
                              -0.0612680018F, 0.0163076222F};
    const vf zero = {0};
    const vf a = v_at_most(v_abs(g), v_splat(15));
    const vf a_over_2 = a * 0.5F;
    const vf t = a * a_over_2;
    const vf t_low = v_fma(a, a_over_2, -t);
    const exponential e = exp_of_minus(t, &t_low);
    const vf bell = v_fma(e.r, e.q, v_splat(1));
    const vf u = 4.0F / (4.0F + a);
    /* Exactly a half near 0, or a result of FLT_MIN could round down and be flushed. */
    const vf ratio = v_if_less(a, v_splat(0x1p-26F), v_splat(0.5F), u * polynomial(u, p, 10));
    const vf tail = ratio * bell;
    const vf tail_slope = v_ldexp(v_fma(a, v_splat(-0.398942280F), ratio) * bell, -e.n);
    return (point){v_if_less(g, zero, -v_ldexp(a * tail, -e.n), g * (1.0F - v_ldexp(tail, -e.n))),
                   v_if_less(g, zero, tail_slope, 1.0F - tail_slope)};
}

INLINE point relu(vf g) {
    const vf zero = {0};
    const vf value = v_if_less(g, v_splat(0x1p-126F), zero, g);
    return (point){value, v_if_less(zero, g, v_splat(1), value)};
}

INLINE point relu_squared(vf g) {
    const vf positive = relu(g).value;
    return (point){positive * positive, positive + positive};
}

INLINE point evaluate(curve which, vf g, vf beta) {
    switch (which) {
    case CURVE_SILU: return silu(g);
    case CURVE_SWISH: return swish(g, beta);
    case CURVE_SIGMOID: return sigmoid(g);
    case CURVE_GELU: return gelu(g);
    case CURVE_GELU_TANH: return gelu_tanh(g);
    case CURVE_RELU: return relu(g);
    case CURVE_RELU_SQUARED: return relu_squared(g);
    case CURVE_IDENTITY: break;
    }
    return (point){g, v_splat(1)};
}

/* Switch cases that call `body` with the curve as a literal. */
#define CURVE_CASES(body, ...)                                                                     \
    LITERAL_CASE(CURVE_SILU, body, __VA_ARGS__);                                                   \
    LITERAL_CASE(CURVE_SWISH, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(CURVE_SIGMOID, body, __VA_ARGS__);                                                \
    LITERAL_CASE(CURVE_GELU, body, __VA_ARGS__);                                                   \
    LITERAL_CASE(CURVE_GELU_TANH, body, __VA_ARGS__);                                              \
    LITERAL_CASE(CURVE_RELU, body, __VA_ARGS__);                                                   \
    LITERAL_CASE(CURVE_RELU_SQUARED, body, __VA_ARGS__);                                           \
    LITERAL_CASE(CURVE_IDENTITY, body, __VA_ARGS__)

#endif
