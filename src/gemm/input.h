/* Tokens laid out for a product: [slices][tokens][SLICE], as f32, bf16 or parts of int8. */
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

static inline size_t int8_part_bytes(const operand *matrix) {
    return swiglu_active_isa()->int8->part_bytes(&matrix->format);
}

/* Of one token. With int8, the columns are whole parts. */
static inline size_t input_bytes(const operand *matrix, size_t columns) {
    return matrix->input == INT8_INPUT ? saturating_product(columns / PART, int8_part_bytes(matrix))
                                       : saturating_product(columns, float_input_bytes(matrix));
}

static inline size_t input_bytes_per_token(const operand *matrix) {
    return input_bytes(matrix, round_up(matrix->depth, SLICE));
}

/* Whether two matrices of one depth can read the same input. */
static inline bool same_input(const operand *a, const operand *b) {
    if (a->input != INT8_INPUT || b->input != INT8_INPUT) return a->input == b->input;
    return swiglu_active_isa()->int8->share_inputs(&a->format, &b->format);
}

static inline void *input_at(const operand *matrix, input in, size_t token, size_t column) {
    const size_t index = (column / SLICE * in.tokens + token) * SLICE + column % SLICE;
    return (uint8_t *)in.data + input_bytes(matrix, index);
}

/* Products read a ragged end as far as a whole unit, so zeros follow each token's last column. */
static inline void pad_input(void *slice, size_t tokens, size_t width, size_t size) {
    for (size_t token = 0; width % INPUT_UNIT && token < tokens; token++)
        memset((uint8_t *)slice + (token * SLICE + width) * size, 0, -width % INPUT_UNIT * size);
}

/* Stores rows->from as the tokens from `token` on, at the columns from `column` on. The columns lie
 * within one slice, and start at a part. */
static inline void put_input(const operand *matrix, input in, size_t token, size_t column,
                             row_copy rows) {
    void *to = input_at(matrix, in, token, column);
    if (matrix->input == INT8_INPUT) {
        swiglu_active_isa()->int8->round(&matrix->format, &rows, to);
        return;
    }
    const size_t size = float_input_bytes(matrix);
    rows.to = to;
    rows.to_stride = SLICE * size / sizeof(float);
    if (matrix->input == F32_INPUT)
        active_kernels()->scale_rows(&rows, 1, false);
    else
        active_kernels()->round_rows(&rows, matrix->input == BF16_INPUT);
    if (column + rows.width == matrix->depth)
        pad_input((uint8_t *)to - column % SLICE * size, rows.rows, column % SLICE + rows.width,
                  size);
}

#endif
