/* RMSNorm of one token, for training and inference alike. */
#ifndef SWIGLU_OPS_NORM_H
#define SWIGLU_OPS_NORM_H

#include <math.h>

#include "targets/dispatch.h"

static inline float inverse_rms(size_t width, const float *x, float epsilon) {
    return 1 / sqrtf(active_kernels()->dot(width, x, x, NULL) / (float)width + epsilon);
}

static inline void normalize(size_t n, const float *x, float inverse, const float *weight,
                             float *y) {
    active_kernels()->scale_product(n, (const float *[]){x, weight, NULL}, inverse, 0, y, false);
}

#endif
