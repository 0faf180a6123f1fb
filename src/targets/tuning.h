/* Every threshold by which a product is planned, in a row for each kind of CPU. Any row is right on
 * any CPU, and none changes a packed layer's bits unless its batch has mixed precision. */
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
    /* Mixed precision keeps to float inputs, or to int8 ones. For more, a CPU that multiplies bf16
     * faster gains more by that than it loses by widening the weights. */
    MIXED_FLOAT_LIMIT,
    MIXED_INT8_LIMIT,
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

/* Ice Lake, Skylake-SP and Zen 3 read a third less without prefetch instructions, and four streams
 * faster than one. No CPU has lost as much by this as others lose by Zen 4's way, so it is also for
 * those that were never timed. */
static const streaming four_streams = {.float_lead = 1024,
                                       .side_by_side = 4,
                                       .strip_lead = 1536,
                                       .row_lead = 4096,
                                       .window_bytes = 128 << 10};

/* Zen 4 does best on one stream. Prefetches into its L1 cache leave up to a third of the bandwidth
 * unused. Those into L2 reach all of it, but only from well over a page ahead. */
static const streaming one_stream = {.side_by_side = 1,
                                     .row_lead = 3072,
                                     .l2_tokens = 8,
                                     .l2_lead = 6144,
                                     .window_bytes = 128 << 10};

typedef struct tuning {
    const char *name;
    size_t most_tokens[TOKEN_LIMITS];
    const streaming *streams;
    const struct tuning *on_zen_4; /* the row that those CPUs take instead, if any */
} tuning;

enum {
    PORTABLE_TUNING,
    NEON_TUNING,
    AVX2_TUNING,
    AVX2_ZEN_4_TUNING,
    AVX512_TUNING,
    AVX512_VNNI_TUNING,
    AVX512_ZEN_4_TUNING,
    TUNING_ROWS
};

/* Each comment says where its limits were measured. */
/* clang-format off */

/* Not measured. By the count of instructions, widening a float costs about as much as 3 tokens do,
 * and a quantised weight as much as 12 in int8. Up to 7 tokens, floats mostly wait for memory. */
#define MIXED_LIMITS [MIXED_FLOAT_LIMIT] = 7, [MIXED_INT8_LIMIT] = 15

/* Zen 3 for the tiles, and Skylake-SP for the rows and the tall items. */
#define AVX2_LIMITS                                                                                \
    {[ROW_LIMIT] = 4, [SMALL_ROW_LIMIT] = 4, [COMPRESSED_LIMIT] = 4, [FLOAT_16_LIMIT] = 23,        \
     [FLOAT_8_LIMIT] = 6, [DECODED_LIMIT] = 5, [HELD_LIMIT] = 3, [HELD_WIDE_LIMIT] = 7,            \
     [ONE_PASS_LIMIT] = 1, [TALL_LIMIT] = 4, MIXED_LIMITS}

/* Zen 5 for the tiles, Ice Lake for the rows, and Skylake-SP for the tall items. */
#define VNNI_LIMITS                                                                                \
    {[ROW_LIMIT] = 4, [SMALL_ROW_LIMIT] = 3, [COMPRESSED_LIMIT] = 24, [FLOAT_16_LIMIT] = 159,      \
     [FLOAT_8_LIMIT] = 6, [DECODED_LIMIT] = 16, [HELD_LIMIT] = 127, [HELD_WIDE_LIMIT] = 127,       \
     [ONE_PASS_LIMIT] = 6, [TALL_LIMIT] = 4, MIXED_LIMITS}

static const tuning tunings[TUNING_ROWS] = {
    /* x86-64 without vectors; WebAssembly takes it unmeasured. */
    [PORTABLE_TUNING] = {.name = "portable", .streams = &four_streams, .most_tokens =
        {[ROW_LIMIT] = 4, [SMALL_ROW_LIMIT] = 4, [COMPRESSED_LIMIT] = 0, [FLOAT_16_LIMIT] = 6,
         [FLOAT_8_LIMIT] = 6, [DECODED_LIMIT] = 5, [HELD_LIMIT] = 3, [HELD_WIDE_LIMIT] = 7,
         [ONE_PASS_LIMIT] = 0, [TALL_LIMIT] = 4, MIXED_LIMITS}},
    /* Not measured: these follow AVX-512 where registers decide, and AVX2 where lanes do. */
    [NEON_TUNING] = {.name = "NEON", .streams = &four_streams, .most_tokens =
        {[ROW_LIMIT] = 4, [SMALL_ROW_LIMIT] = 4, [COMPRESSED_LIMIT] = 24, [FLOAT_16_LIMIT] = 23,
         [FLOAT_8_LIMIT] = 6, [DECODED_LIMIT] = 16, [HELD_LIMIT] = 3, [HELD_WIDE_LIMIT] = 7,
         [ONE_PASS_LIMIT] = 1, [TALL_LIMIT] = 4, MIXED_LIMITS}},
    [AVX2_TUNING] = {.name = "AVX2", .streams = &four_streams, .most_tokens = AVX2_LIMITS,
                     .on_zen_4 = &tunings[AVX2_ZEN_4_TUNING]},
    [AVX2_ZEN_4_TUNING] = {.name = "AVX2, Zen 4", .streams = &one_stream,
                           .most_tokens = AVX2_LIMITS},
    /* Zen 5 without VNNI for the tiles, and Skylake-SP for the rest. */
    [AVX512_TUNING] = {.name = "AVX-512", .streams = &four_streams, .most_tokens =
        {[ROW_LIMIT] = 4, [SMALL_ROW_LIMIT] = 4, [COMPRESSED_LIMIT] = 24, [FLOAT_16_LIMIT] = 159,
         [FLOAT_8_LIMIT] = 6, [DECODED_LIMIT] = 16, [HELD_LIMIT] = 3, [HELD_WIDE_LIMIT] = 7,
         [ONE_PASS_LIMIT] = 6, [TALL_LIMIT] = 4, MIXED_LIMITS}},
    [AVX512_VNNI_TUNING] = {.name = "VNNI", .streams = &four_streams, .most_tokens = VNNI_LIMITS,
                            .on_zen_4 = &tunings[AVX512_ZEN_4_TUNING]},
    [AVX512_ZEN_4_TUNING] = {.name = "VNNI, Zen 4", .streams = &one_stream,
                             .most_tokens = VNNI_LIMITS},
};
/* clang-format on */

#endif
