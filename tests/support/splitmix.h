/* SplitMix64: seeded random numbers, the same on every platform. */
#ifndef TESTS_SPLITMIX_H
#define TESTS_SPLITMIX_H

#include <stdint.h>

static inline uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

/* Uniform in [-amplitude, amplitude). */
static inline float next_uniform(uint64_t *state, float amplitude) {
    return amplitude * ((float)(next_random(state) >> 40) * 0x1p-23f - 1);
}

#endif
