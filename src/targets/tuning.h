/* Every threshold by which a product is planned, in a row for each kind of CPU. Any row is right on
 * any CPU, and none changes a packed layer's bits. */
#ifndef SWIGLU_TARGETS_TUNING_H
#define SWIGLU_TARGETS_TUNING_H

#include <stddef.h>
#include <stdint.h>

/* Each is the most tokens for which a choice pays. */
typedef enum token_limit {
    /* FLOAT_ROWS and INT8_ROWS. For more, the faster tiles pay for packing the borrowed rows. That
     * comes sooner for weights of under 6 bits, which are the cheapest to pack. */
    ROW_LIMIT,
    SMALL_ROW_LIMIT,
    /* COMPRESSED_TILES expand the weights anew in each tile. For more, they are stored once. */
    COMPRESSED_LIMIT,
    /* FLOAT_TILES on 16 and on 8-bit floats, and DECODED_TILES, widen the weights anew in each
     * tile. For more, WIDENED_TILES do so once. */
    FLOAT_16_LIMIT,
    FLOAT_8_LIMIT,
    DECODED_LIMIT,
    /* INT8_HELD. For more, storing the codes costs less than loading and storing every sum. That
     * comes later for wide codes, which cost the most to store. */
    HELD_LIMIT,
    HELD_WIDE_LIMIT,
    /* One tile covers a panel of floats, so a short lead will do. More tokens go over a slice
     * several times, and all of the next must arrive meanwhile. */
    ONE_PASS_LIMIT,
    /* A task takes several neighbouring panels of gate, and then of up, so that it reads long
     * streams. More tokens are limited by arithmetic, and keep their sums in the L1 cache. */
    TALL_LIMIT,
    TOKEN_LIMITS
} token_limit;

/* How weights that are used once come from memory. Leads are the bytes to prefetch ahead in each
 * stream. On Skylake-SP, about 5 KB in all keeps memory busy. */
typedef struct streaming {
    size_t float_lead;           /* in each of four streams */
    size_t side_by_side;         /* INT8_ONE_TOKEN's strips, and INT8_ROWS's pages: 1 or 4 */
    size_t strip_lead, row_lead; /* for those two kernels */
    /* Up to so many tokens, a product that waits for memory prefetches only into the L2 cache. This
     * lead then replaces those above and ONE_PASS_LIMIT's, unless the plan needs none at all. */
    size_t l2_tokens, l2_lead;
    /* Of borrowed weights, prefetched while the window before is multiplied: enough for DRAM to
     * stream, and two fit a 256 KB L2 cache. */
    size_t window_bytes;
} streaming;

/* Ice Lake and Skylake-SP read a third less without prefetch instructions, and four streams a tenth
 * faster than one. */
static const streaming intel_streams = {.float_lead = 1024,
                                        .side_by_side = 4,
                                        .strip_lead = 1536,
                                        .row_lead = 4096,
                                        .window_bytes = 128 << 10};

/* Zen 4 does best on one stream. Prefetches into its L1 cache leave up to a third of the bandwidth
 * unused. Those into L2 reach all of it, but only from well over a page ahead. */
static const streaming amd_streams = {.side_by_side = 1,
                                      .row_lead = 3072,
                                      .l2_tokens = 8,
                                      .l2_lead = 6144,
                                      .window_bytes = 128 << 10};

typedef struct tuning {
    const char *name;
    size_t most_tokens[TOKEN_LIMITS];
    const streaming *streams;
    const struct tuning *on_amd; /* the row that AMD's CPUs take instead, if any */
} tuning;

enum {
    PORTABLE_TUNING,
    NEON_TUNING,
    AVX2_TUNING,
    AVX2_AMD_TUNING,
    AVX512_TUNING,
    AVX512_VNNI_TUNING,
    AVX512_AMD_TUNING,
    TUNING_ROWS
};

/* The limits are in the order above. Each comment says where its row was measured. */
/* clang-format off */
static const tuning tunings[TUNING_ROWS] = {
    /*             rows  compr. f16 f8 decoded   held  pass tall
     *               small                          wide           */
    /* x86-64 without vectors; WebAssembly takes it unmeasured. */
    {"portable",  {4, 4,    0,    6, 6,    5,    3,   7,  0,  4}, &intel_streams, NULL},
    /* Not measured: these follow AVX-512 where registers decide, and AVX2 where lanes do. */
    {"NEON",      {4, 4,   24,   23, 6,   16,    3,   7,  1,  4}, &intel_streams, NULL},
    /* Zen 3 for the tiles, and Skylake-SP for the rows and the tall items. */
    {"AVX2",      {4, 4,    4,   23, 6,    5,    3,   7,  1,  4}, &intel_streams,
     &tunings[AVX2_AMD_TUNING]},
    /* Zen 3 for the tiles, and Zen 4 without AVX-512 for the rest. */
    {"AVX2, AMD", {4, 4,    4,   23, 6,    5,    3,   7,  1,  4}, &amd_streams, NULL},
    /* Zen 5 without VNNI for the tiles, and Skylake-SP for the rest. */
    {"AVX-512",   {4, 4,   24,  159, 6,   16,    3,   7,  6,  4}, &intel_streams, NULL},
    /* Zen 5 for the tiles, and Ice Lake for the rows. The rest follows the row above. */
    {"VNNI",      {4, 3,   24,  159, 6,   16,  127, 127,  6,  4}, &intel_streams,
     &tunings[AVX512_AMD_TUNING]},
    /* Zen 5 for the tiles, and Zen 4 for the rest. */
    {"VNNI, AMD", {4, 3,   24,  159, 6,   16,  127, 127,  6,  4}, &amd_streams, NULL},
};
/* clang-format on */

#endif
