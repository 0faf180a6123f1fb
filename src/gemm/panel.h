/* The product of one panel of weights with some tokens, on one thread. Every layer, and our GEMM,
 * is a loop over this. */
#ifndef SWIGLU_GEMM_PANEL_H
#define SWIGLU_GEMM_PANEL_H

#include "gemm/input.h"

/* Up to PANEL rows, from one that starts a strip, and `depth` columns, from one that starts a
 * slice. Only borrowed f32 weights may start after column 0. A null matrix is no panel. */
typedef struct panel {
    const operand *matrix;
    size_t row, rows;
    size_t column, depth;
} panel;

static inline panel whole_rows(const operand *matrix, size_t row, size_t most) {
    return (panel){matrix, row, min_size(most, matrix->rows - row), 0, matrix->depth};
}

/* For a slice of borrowed weights as it is packed, and for any slice as it is decoded or widened.
 */
typedef struct panel_scratch {
    _Alignas(CACHE_LINE) uint8_t packed[sizeof(float) * PANEL * SLICE];
    float decoded[PANEL * SLICE];
} panel_scratch;

typedef struct panel_product {
    panel weights;
    panel next; /* what this thread multiplies after this, to be prefetched */
    input in;   /* its first column is the panel's first */
    size_t token, tokens;
    float *sums; /* [tokens][PANEL], however few the panel's rows */
    size_t sums_stride;
    bool add;               /* not for borrowed quantised weights */
    bool needs_packed_bits; /* though the matrix is borrowed */
} panel_product;

/* The kernels that multiply its weights by its input. */
static inline const products *products_for(const panel_product *product) {
    return products_of(product->in.arithmetic->family, &product->weights.matrix->format);
}

void swiglu_multiply_panel(const panel_product *product, panel_scratch *scratch);

#endif
