/* Stands in for a tensor of a checkpoint: seeded weights, encoded as `type`. Free it after use. */
#ifndef EXAMPLES_RANDOM_MATRIX_H
#define EXAMPLES_RANDOM_MATRIX_H

#include "must.h"

static inline void *random_matrix(swiglu_type type, size_t rows, size_t columns, uint64_t seed) {
    float *values = must_allocate(rows, columns * sizeof *values);
    must(swiglu_init_normal(rows * columns, values, seed, 0));
    size_t row_bytes = 0;
    must(swiglu_row_bytes(type, columns, &row_bytes));
    void *data = must_allocate(rows, row_bytes);
    const swiglu_encoding encoding = {
        .type = type, .rows = rows, .columns = columns, .values = values};
    must(swiglu_encode(&encoding, data, rows * row_bytes));
    free(values);
    return data;
}

#endif
