/* Small arithmetic on sizes and on the bits of floats. */
#ifndef SWIGLU_BASE_NUMBERS_H
#define SWIGLU_BASE_NUMBERS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64 };

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t or_default(size_t value, size_t fallback) { return value ? value : fallback; }
/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): empty shapes are refused in other files */
static inline size_t pieces(size_t n, size_t piece) { return n / piece + (n % piece != 0); }

/* These stick at SIZE_MAX, so one comparison after a whole formula finds overflow. */
static inline size_t saturating_sum(size_t a, size_t b) {
    size_t sum;
    return __builtin_add_overflow(a, b, &sum) ? SIZE_MAX : sum;
}

static inline size_t saturating_product(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t round_up(size_t n, size_t unit) {
    return saturating_product(pieces(n, unit), unit);
}

/* The size of n's fewest equal pieces of at most `most`. Unlike pieces of `most` itself, they
 * seldom leave a tiny one at the end. */
static inline size_t even_piece(size_t n, size_t most) {
    return n ? pieces(n, pieces(n, most)) : 0;
}

/* Adding this rounds a small float to a whole number, which then lies in the sum's low bits. */
#define ROUNDER 0x1.8p23F

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
