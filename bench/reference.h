/* The layer's output in double precision. It decodes a row at a time, so any model fits. */
#ifndef BENCH_REFERENCE_H
#define BENCH_REFERENCE_H

#include "support/formulas.h"

/* For gated and plain layers with any activation, biases, types and strides. Of `desc` it reads
 * only the three matrices. x and y are dense [tokens, d_model]. */
void reference_output(const swiglu_config *config, const swiglu_layer_desc *desc, size_t tokens,
                      const float *x, double *y);

/* A view that starts at that row, with its row stride spelled out and no bias. */
swiglu_matrix matrix_from_row(const swiglu_matrix *matrix, size_t row, size_t columns);

/* |actual - expected| / |expected| in the L2 norm, where `expected` repeats with that period. */
double relative_error(size_t n, const float *actual, const double *expected, size_t period);

/* Unlike fmax, it does not hide a NaN. */
double larger_error(double a, double b);

#endif
