/* Made-up weights and inputs, the same in every run. */
#ifndef BENCH_SYNTHETIC_H
#define BENCH_SYNTHETIC_H

#include <swiglu.h>

/* Inputs repeat after this many tokens, so a reference for these few checks every row of a batch.
 * It is odd, so that a result one tile out of place shows. */
enum { DISTINCT_TOKENS = 5 };

enum { SYNTHETIC_GROUP_SIZE = 32 }; /* of SWIGLU_I8_GROUPED */

/* Roughly normal values. */
void fill_random(size_t n, float *values, float stddev, uint64_t seed);

/* New [tokens, width] values of unit variance, with at least DISTINCT_TOKENS rows. */
float *synthetic_tokens(size_t tokens, size_t width, uint64_t seed);

/* A new dense matrix of random valid blocks or Gaussian floats, scaled to keep a token's variance
 * near 1. With `bf16_values`, floats are rounded to bf16 first, as in a converted checkpoint. */
swiglu_matrix synthetic_weights(swiglu_type type, size_t rows, size_t columns, bool bf16_values,
                                uint64_t seed);
/* The same at full precision. */
swiglu_matrix synthetic_matrix(swiglu_type type, size_t rows, size_t columns, uint64_t seed);
void free_matrix(const swiglu_matrix *matrix);

/* How many copies of that many bytes fill `rotate_bytes`. */
size_t copies_to_rotate(size_t rotate_bytes, size_t bytes);

/* Repeats the first `bytes` until there are that many copies. */
void replicate(void *memory, size_t bytes, size_t copies);

#endif
