/* Our own product of f32 matrices, for any of the transposes that training needs. */
#ifndef SWIGLU_GEMM_GEMM_H
#define SWIGLU_GEMM_GEMM_H

#include "base/shares.h"
#include "gemm/arithmetic.h"

typedef struct factor {
    const float *data;
    size_t stride;
    bool transposed; /* stored as [k, m] or [k, n], not [m, k] or [n, k] */
} factor;

/* c[i][j] (+)= the sum over l of a[i][l] b[j][l], with c of [m, n]. No size is 0. */
typedef struct matrix_product {
    size_t m, n, k;
    factor a, b;
    float *c;
    size_t c_stride;
    bool add;
    const arithmetic *rounding; /* optional: one that rounds both factors to bf16 */
} matrix_product;

size_t swiglu_gemm_scratch_bytes(const team *workers);

/* The bits do not depend on the team. `scratch` is aligned to a cache line. */
void swiglu_builtin_gemm(const matrix_product *product, const team *workers, void *scratch);

#endif
