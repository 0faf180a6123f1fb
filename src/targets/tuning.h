/* Every threshold by which gemm/plan.c chooses, in a row for each kind of CPU. Tuning changes only
 * speed: it never changes a packed layer's bits, and any row is right on any CPU. */
#ifndef SWIGLU_TARGETS_TUNING_H
#define SWIGLU_TARGETS_TUNING_H

#include <stddef.h>

/* Each is the most tokens for which a choice pays. */
typedef enum token_limit {
    /* FLOAT_ROWS. For more, packing the rows costs less than the faster tiles save. */
    FLOAT_ROW_TOKENS,
    /* COMPRESSED_TILES, which expand the weights anew in each tile, and do not store them. */
    COMPRESSED_TOKENS,
    /* FLOAT_TILES on 16 and on 8-bit floats, and DECODED_TILES. Each tile widens the weights anew,
     * and for more tokens WIDENED_TILES do so once. */
    FLOAT_16_TOKENS,
    FLOAT_8_TOKENS,
    DECODED_TOKENS,
    /* INT8_HELD, where it is built. For more, loading and storing every sum costs too much. */
    HELD_TOKENS,
    /* INT8_DIRECT. For more, storing the codes buys larger tiles. Wide codes cost most to store. */
    DIRECT_TOKENS,
    DIRECT_WIDE_TOKENS,
    /* One tile covers a panel of floats, so the prefetches need only a short lead. More tokens go
     * over a slice several times, and all of the next must arrive meanwhile. */
    ONE_PASS_TOKENS,
    /* Borrowed int8 products go a strip at a time. A whole panel's window would leave the L1 cache
     * before it was packed. */
    BORROWED_STRIP_TOKENS,
    TOKEN_LIMITS
} token_limit;

typedef struct tuning {
    const char *name;
    size_t most_tokens[TOKEN_LIMITS];
    /* How many bytes ahead to prefetch packed weights that are used once. Further is slower. */
    size_t float_lead, block_lead;
    /* Of borrowed weights, prefetched while the window before is multiplied: enough for DRAM to
     * stream, and two fit a 256 KB L2 cache. */
    size_t window_bytes;
} tuning;

enum { PORTABLE_TUNING, NEON_TUNING, AVX2_TUNING, AVX512_TUNING, AVX512_VNNI_TUNING, TUNING_ROWS };

/* clang-format off */
static const tuning tunings[TUNING_ROWS] = {
/*                    rows  compressed  16-bit  8-bit  decoded  held  direct  wide  one pass  strip     leads    window */
    {"portable",     { 4,       0,         6,     6,      5,      0,    3,     7,      0,      1}, 1024, 2048, 128 << 10},
    {"neon",         { 4,      24,        23,     6,     16,      0,    3,     7,      1,      1}, 1024, 2048, 128 << 10},
    {"avx2",         { 4,       4,        23,     6,      5,      0,    3,     7,      1,      1}, 1024, 2048, 128 << 10},
    {"avx512",       { 4,      24,       159,     6,     16,      0,    3,     7,      6,      1}, 1024, 2048, 128 << 10},
    {"avx512-vnni",  { 4,      24,       159,     6,     16,    127,    1,     0,      6,      1}, 1024, 2048, 128 << 10},
};
/* clang-format on */

#endif
