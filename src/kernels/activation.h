/* What the gating kernels are told. */
#ifndef SWIGLU_KERNELS_ACTIVATION_H
#define SWIGLU_KERNELS_ACTIVATION_H

#include <stdbool.h>
#include <stddef.h>

typedef enum curve {
    CURVE_SILU,
    CURVE_SWISH,
    CURVE_SIGMOID,
    CURVE_GELU,
    CURVE_GELU_TANH,
    CURVE_RELU,
    CURVE_RELU_SQUARED,
    CURVE_IDENTITY
} curve;

/* swiglu_activation with nothing left to a default. */
typedef struct activation {
    curve curve;
    float beta;
    /* The rest is for the gated forms. Each flag says whether the fields after it apply. */
    bool limited;
    float gate_max, up_limit, up_offset;
    bool caps_function;
    float function_max;
} activation;

/* n values of hidden = act(gate) * up. Where up is null, hidden = act(gate). Each output may be
 * any input. */
typedef struct gate_span {
    size_t n;
    const float *gate, *up;
    float *hidden;    /* optional in backward */
    float *activated; /* forward with up, optional: act(gate) */
    const float *dhidden;
    float *dgate, *dup; /* optional */
} gate_span;

/* Running totals of |value|. */
typedef struct tally {
    double sum;
    float max;
    size_t near_zero, non_finite;
} tally;

#endif
