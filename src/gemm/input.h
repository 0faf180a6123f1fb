/* Tokens laid out for a product, in the form that its arithmetic gives them. */
#ifndef SWIGLU_GEMM_INPUT_H
#define SWIGLU_GEMM_INPUT_H

#include "gemm/operand.h"

typedef struct input {
    void *data;
    size_t tokens;
    const arithmetic *arithmetic;
} input;

static inline input f32_input(void *data, size_t tokens) {
    return (input){.data = data, .tokens = tokens, .arithmetic = &swiglu_f32_arithmetic};
}

/* Of one token's run of columns. */
static inline size_t run_bytes(const operand *matrix, const arithmetic *a) {
    return a->run_columns / PART * a->part_bytes(&matrix->format);
}

static inline size_t input_room(const operand *matrix, const arithmetic *a, size_t tokens) {
    const size_t runs = saturating_product(pieces(matrix->depth, a->run_columns), tokens);
    return saturating_product(saturating_sum(runs, a->spare_tokens), run_bytes(matrix, a));
}

/* Whether two matrices of one depth can read the same input in that arithmetic. */
static inline bool share_input(const arithmetic *a, const operand *first, const operand *second) {
    return !a->share_inputs || a->share_inputs(&first->format, &second->format);
}

static inline void *input_at(const operand *matrix, input in, size_t token, size_t column) {
    const size_t run = in.arithmetic->run_columns;
    const size_t part_bytes = in.arithmetic->part_bytes(&matrix->format);
    return (uint8_t *)in.data + (column / run * in.tokens + token) * (run / PART * part_bytes) +
           column % run * part_bytes / PART;
}

/* Products read a ragged end of floats as far as a whole unit, so zeros follow each token's last
 * column. `width` is that of the last run. */
static inline void pad_run(void *run, size_t columns, size_t tokens, size_t width, size_t size) {
    for (size_t token = 0; width % INPUT_UNIT && token < tokens; token++)
        memset((uint8_t *)run + (token * columns + width) * size, 0, -width % INPUT_UNIT * size);
}

static inline void pad_input(void *slice, size_t tokens, size_t width, size_t size) {
    pad_run(slice, SLICE, tokens, width, size);
}

/* Stores rows->from as the tokens from `token` on, at the columns from `column` on, which is a
 * multiple of the arithmetic's unit. */
static inline void put_input(const operand *matrix, input in, size_t token, size_t column,
                             row_copy rows) {
    const arithmetic *a = in.arithmetic;
    const size_t end = column + rows.width, run = a->run_columns;
    for (; column < end; column += rows.width) {
        rows.width = min_size(run - column % run, end - column);
        rows.to = input_at(matrix, in, token, column);
        a->put(&matrix->format, &rows);
        rows.from += rows.width;
    }
    if (end == matrix->depth && end % INPUT_UNIT)
        pad_run(input_at(matrix, in, token, end - end % run), run, rows.rows, end % run,
                a->part_bytes(&matrix->format) / PART);
}

#endif
