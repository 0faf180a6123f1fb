/* RMSNorm of one token, for training and inference alike. */
#ifndef SWIGLU_OPS_NORM_H
#define SWIGLU_OPS_NORM_H

#include <math.h>

#include "targets/dispatch.h"

/* The kernels flush each term of a sum below 2^-126. A mean above this has lost nothing by that. */
#define LEAST_SOUND_MEAN 0x1p-100F

/* Returns 1 / RMS. A finite row whose squares leave f32's range gives -RMS instead, as its inverse
 * may be subnormal; the functions below then work in doubles. */
static inline float inverse_rms(size_t width, const float *x, float epsilon) {
    const float mean = active_kernels()->dot(width, x, x, NULL) / (float)width + epsilon;
    if (mean < LEAST_SOUND_MEAN || isinf(mean)) {
        double sum = 0;
        for (size_t i = 0; i < width; i++) sum += (double)x[i] * x[i];
        /* A subnormal epsilon is read by its bits, or it would count as zero. */
        const double least = isnormal(epsilon) ? epsilon : bits_of(epsilon) * 0x1p-149;
        if (isfinite(sum)) return -(float)sqrt(sum / (double)width + least);
    }
    return 1 / sqrtf(mean);
}

static inline double widen_inverse_rms(float inverse) {
    return inverse < 0 ? -1 / (double)inverse : inverse;
}

/* y (+)= x / RMS * factors */
static inline void multiply_normalized(size_t n, const float *x, float inverse,
                                       const float *factors, float *y, bool add) {
    if (inverse < 0) {
        const double r = widen_inverse_rms(inverse);
        for (size_t i = 0; i < n; i++) y[i] = (float)(x[i] * r * factors[i] + (add ? y[i] : 0));
    } else {
        active_kernels()->scale_product(n, (const float *[]){x, factors, NULL}, inverse, 0, y, add);
    }
}

static inline void normalize(size_t n, const float *x, float inverse, const float *weight,
                             float *y) {
    multiply_normalized(n, x, inverse, weight, y, false);
}

#endif
