#include "random.h"

#include <string.h>

#include "blocks.h"
#include "guard.h"
#include "splitmix.h"

static uint64_t counter;

void seed_random(uint64_t seed) { counter = seed << 32; }

uint64_t random_bits(void) { return next_random(&counter); }

size_t random_below(size_t limit) { return random_bits() % limit; }

bool random_flag(void) { return random_bits() & 1; }

float random_float(float amplitude) { return next_uniform(&counter, amplitude); }

void *random_bytes(size_t bytes) {
    uint8_t *data = guarded(bytes);
    for (size_t i = 0; i < bytes; i += 8)
        memcpy(data + i, &(uint64_t){random_bits()}, bytes - i < 8 ? bytes - i : 8);
    return data;
}

void random_block(swiglu_type type, uint8_t *block, float rms) {
    make_block(type, block, rms, &counter);
}

float *random_floats(size_t n, float amplitude) { return random_rows(1, n, 0, amplitude); }

float *random_rows(size_t rows, size_t columns, size_t stride, float amplitude) {
    float *values = guarded_rows(rows, columns, stride);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < columns; c++)
            values[r * stride_or(stride, columns) + c] = random_float(amplitude);
    return values;
}
