#include "random.h"

#include "guard.h"

static uint64_t counter;

void seed_random(uint64_t seed) { counter = seed << 32; }

/* SplitMix64. */
uint64_t random_bits(void) {
    uint64_t bits = counter += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

size_t random_below(size_t limit) { return random_bits() % limit; }

bool random_flag(void) { return random_bits() & 1; }

float random_float(float amplitude) {
    return amplitude * ((float)(random_bits() >> 40) * 0x1p-23f - 1);
}

float *random_floats(size_t n, float amplitude) { return random_rows(1, n, 0, amplitude); }

float *random_rows(size_t rows, size_t columns, size_t stride, float amplitude) {
    float *values = guarded_rows(rows, columns, stride);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < columns; c++)
            values[r * stride_or(stride, columns) + c] = random_float(amplitude);
    return values;
}
