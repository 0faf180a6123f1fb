/* The layer in double precision, by plain loops over the decoded weights. */
#ifndef BENCH_REFERENCE_H
#define BENCH_REFERENCE_H

#include <swiglu.h>

/* For gated and plain layers with any activation, biases, types and strides. Of `desc` it reads
 * only the three matrices. x and y are dense [tokens, d_model]. */
void reference_forward(const swiglu_config *config, const swiglu_layer_desc *desc, size_t tokens,
                       const float *x, double *y);

/* hidden from one gate and one up value; a plain layer's is reference_hidden(a, up, 1). */
double reference_hidden(const swiglu_activation *activation, double gate, double up);

/* |actual - expected| / |expected| in the L2 norm, where `expected` repeats with that period. */
double relative_error(size_t n, const float *actual, const double *expected, size_t period);

#endif
