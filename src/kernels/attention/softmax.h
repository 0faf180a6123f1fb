/* The softmax's exponential, and the soft cap. */
#ifndef SWIGLU_KERNELS_ATTENTION_SOFTMAX_H
#define SWIGLU_KERNELS_ATTENTION_SOFTMAX_H

#include "kernels/elementwise/curves.h"

/* For t >= 0, exp(-t) = power * (1 + rest). The power is exactly 0 from t = 87.7 on, as it must be
 * for a hidden row. */
typedef struct decay {
    vf power, rest;
} decay;

INLINE decay decay_of(vf t) {
    const exponential e = exp_of_minus(v_at_most(t, v_splat(88)), NULL);
    return (decay){.power = (vf)((vu)((ROUNDER + 127) - e.n) << 23), .rest = e.r * e.q};
}

INLINE vf weight_under(vf top, vf score) {
    const decay d = decay_of(top - score);
    return v_fma(d.power, d.rest, d.power);
}

/* If either is NaN, its weight will be NaN, whichever this gives. */
INLINE vf higher_score(vf a, vf b) { return v_at_least(a, b); }

/* With e = exp(-2 |x|), tanh |x| = (1 - e) / (1 + e). The parts of e keep 1 - e exact near 0. */
INLINE void cap_step(float *scores, float cap, size_t i, size_t n) {
    const vf score = v_load_some(scores + i, n);
    const decay d = decay_of(v_abs(score) * (2 / cap));
    const vf size =
        v_fma(-d.power, d.rest, 1.0F - d.power) / v_fma(d.power, d.rest, 1.0F + d.power);
    v_store_some(scores + i, (vf)((vu)(size * cap) | ((vu)score & 0x80000000U)), n);
}

static inline void cap_scores(size_t n, float *scores, float cap) {
    FOR_EACH_VECTOR(n, cap_step, scores, cap);
}

#endif
