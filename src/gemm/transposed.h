/* Tokens times the transpose of a matrix of weights: the way back through it. */
#ifndef SWIGLU_GEMM_TRANSPOSED_H
#define SWIGLU_GEMM_TRANSPOSED_H

#include "gemm/operand.h"

enum { MOST_TRANSPOSED_TOKENS = 256 };

/* to[token][column] (+)= scale * the sum over rows of from[token][row] matrix[row][column]. The
 * matrix has any type and either layout, and its own scale counts too. */
typedef struct transposed_product {
    const operand *matrix;
    size_t tokens; /* from 1 to MOST_TRANSPOSED_TOKENS */
    const float *from;
    size_t from_stride;
    float *to; /* dense */
    float scale;
    bool add;
    bool mixed_precision; /* both sides may be rounded, as swiglu_mixed_options says */
} transposed_product;

/* It reads `matrix`, `tokens` and `mixed_precision`, and serves fewer tokens too. */
size_t swiglu_transposed_scratch_bytes(const transposed_product *product, const team *workers);

/* A token's bits depend on neither the team, the other tokens' values nor the layout, and on their
 * number only with mixed precision. `scratch` is aligned to a cache line. */
void swiglu_multiply_transposed(const transposed_product *product, const team *workers,
                                void *scratch);

#endif
