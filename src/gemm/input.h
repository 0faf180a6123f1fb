/* Tokens laid out for a product: f32 or bf16 [slices][tokens][SLICE], or int8_block
 * [blocks][tokens]. */
#ifndef SWIGLU_GEMM_INPUT_H
#define SWIGLU_GEMM_INPUT_H

#include "gemm/operand.h"

typedef struct input {
    void *data;
    size_t tokens;
} input;

static inline size_t float_input_bytes(const operand *matrix) {
    return matrix->input == BF16_INPUT ? sizeof(uint16_t) : sizeof(float);
}

static inline size_t input_bytes_per_token(const operand *matrix) {
    return matrix->input == INT8_INPUT
               ? saturating_product(matrix->depth / BLOCK, sizeof(int8_block))
               : saturating_product(round_up(matrix->depth, SLICE), float_input_bytes(matrix));
}

/* Whether two matrices of one depth can read the same input. */
static inline bool same_input(const operand *a, const operand *b) {
    return a->input == b->input &&
           (a->input != INT8_INPUT ||
            (a->format.coding == b->format.coding && a->format.centre == b->format.centre));
}

static inline void *input_at(const operand *matrix, input in, size_t token, size_t column) {
    if (matrix->input == INT8_INPUT)
        return (int8_block *)in.data + column / BLOCK * in.tokens + token;
    const size_t index = (column / SLICE * in.tokens + token) * SLICE + column % SLICE;
    return (uint8_t *)in.data + index * float_input_bytes(matrix);
}

/* Stores rows->from as the tokens from `token` on, at the columns from `column` on. The columns lie
 * within one slice, and start at a block. */
static inline void put_input(const operand *matrix, input in, size_t token, size_t column,
                             row_copy rows) {
    void *to = input_at(matrix, in, token, column);
    if (matrix->input == INT8_INPUT) {
        active_kernels()->quantise(&matrix->format, &rows, to, in.tokens);
        return;
    }
    const size_t size = float_input_bytes(matrix);
    rows.to = to;
    rows.to_stride = SLICE * size / sizeof(float);
    if (matrix->input == F32_INPUT)
        active_kernels()->scale_rows(&rows, 1, false);
    else
        active_kernels()->round_rows(&rows, matrix->input == BF16_INPUT);
    if (rows.width % 2) /* products take columns in pairs */
        for (size_t row = 0; row < rows.rows; row++)
            memset((uint8_t *)to + (row * SLICE + rows.width) * size, 0, size);
}

#endif
