/* Tokens laid out for a product: float [slices][tokens][SLICE], or int8_block [blocks][tokens]. */
#ifndef SWIGLU_GEMM_INPUT_H
#define SWIGLU_GEMM_INPUT_H

#include "gemm/operand.h"

typedef struct input {
    void *data;
    size_t tokens;
} input;

static inline size_t input_bytes_per_token(const operand *matrix) {
    return matrix->int8 ? times(matrix->depth / BLOCK, sizeof(int8_block))
                        : times(round_up(matrix->depth, SLICE), sizeof(float));
}

/* Whether two matrices of one depth can read the same input. */
static inline bool same_input(const operand *a, const operand *b) {
    return a->int8 == b->int8 && (!a->int8 || (a->format.coding == b->format.coding &&
                                               a->format.centre == b->format.centre));
}

static inline float *float_input_at(input in, size_t token, size_t column) {
    return (float *)in.data + (column / SLICE * in.tokens + token) * SLICE + column % SLICE;
}

static inline int8_block *int8_input_at(input in, size_t token, size_t column) {
    return (int8_block *)in.data + column / BLOCK * in.tokens + token;
}

/* Stores rows->from as the tokens from `token` on, at the columns from `column` on. The columns lie
 * within one slice, and start at a block. */
static inline void put_input(const operand *matrix, input in, size_t token, size_t column,
                             row_copy rows) {
    if (matrix->int8) {
        active_kernels()->quantise(&matrix->format, &rows, int8_input_at(in, token, column),
                                   in.tokens);
        return;
    }
    rows.to = float_input_at(in, token, column);
    rows.to_stride = SLICE;
    active_kernels()->scale_rows(&rows, 1, false);
    if (rows.width % 2) /* products take columns in pairs */
        for (size_t row = 0; row < rows.rows; row++) rows.to[row * SLICE + rows.width] = 0;
}

#endif
