/* Seeded random numbers, the same on every platform. For the main thread only. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include "swiglu.h"

void seed_random(uint64_t seed);
uint64_t random_bits(void);
size_t random_below(size_t limit);
bool random_flag(void);
float random_float(float amplitude); /* uniform in [-amplitude, amplitude) */

void *random_bytes(size_t bytes); /* guarded */
void random_block(swiglu_type type, uint8_t *block, float rms);

/* Guarded arrays of random_float. Between rows lie NaNs; a stride of 0 is dense. */
float *random_floats(size_t n, float amplitude);
float *random_rows(size_t rows, size_t columns, size_t stride, float amplitude);

#define PICK(array) ((array)[random_below(sizeof(array) / sizeof((array)[0]))])

#endif
