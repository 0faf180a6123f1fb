/* Every threshold by which gemm/plan.c chooses, in a row for each kind of CPU. Any row is right on
 * any CPU, and none changes a packed layer's bits. */
#ifndef SWIGLU_TARGETS_TUNING_H
#define SWIGLU_TARGETS_TUNING_H

#include <stddef.h>

/* Each is the most tokens for which a choice pays. */
typedef enum token_limit {
    /* FLOAT_ROWS and INT8_ROWS. For more, the faster tiles pay for packing the borrowed rows. */
    ROW_LIMIT,
    /* COMPRESSED_TILES expand the weights anew in each tile. For more, they are stored once. */
    COMPRESSED_LIMIT,
    /* FLOAT_TILES on 16 and on 8-bit floats, and DECODED_TILES, widen the weights anew in each
     * tile. For more, WIDENED_TILES do so once. */
    FLOAT_16_LIMIT,
    FLOAT_8_LIMIT,
    DECODED_LIMIT,
    /* INT8_DIRECT. For more, larger tiles pay for keeping the codes, which costs most if they are
     * wide. */
    DIRECT_LIMIT,
    DIRECT_WIDE_LIMIT,
    /* INT8_HELD. For more, storing the codes costs less than loading and storing every sum. */
    HELD_LIMIT,
    /* One tile covers a panel of floats, so a short lead will do. More tokens go over a slice
     * several times, and all of the next must arrive meanwhile. */
    ONE_PASS_LIMIT,
    /* Borrowed int8 products go a strip at a time, as a whole panel's window would leave the L1
     * cache before it was packed. */
    BORROWED_STRIP_LIMIT,
    /* Packed f32 and quantised weights are read as one stream a thread, strip after strip, with no
     * prefetch instructions. AMD's own prefetcher follows that best, and those instructions cost it
     * 10 to 20%. Intel's needs them, and reads four streams a tenth faster than one. */
    FLOAT_STREAM_LIMIT,
    INT8_STREAM_LIMIT,
    /* A task takes several neighbouring panels of gate, and then of up, so that it reads long
     * streams. More tokens are limited by arithmetic, and keep their sums in the L1 cache. */
    TALL_LIMIT,
    TOKEN_LIMITS
} token_limit;

typedef struct tuning {
    const char *name;
    size_t most_tokens[TOKEN_LIMITS];
    /* How many bytes ahead to prefetch weights that are used once, or 0 not to: in each of four
     * streams of floats, in each of four quantised strips, and in INT8_ROWS's one stream. About
     * 5 KB in all keeps memory busy, and more is slower. */
    size_t float_lead, strip_lead, row_lead;
    /* Of borrowed weights, prefetched while the window before is multiplied: enough for DRAM to
     * stream, and two fit a 256 KB L2 cache. */
    size_t window_bytes;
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
    /*              row  compr.  f16  f8  decoded  direct  wide  held  pass  strip  streams  tall */
    /* x86-64 without vectors; WebAssembly takes it unmeasured. */
    {"portable",    {4,     0,    6,  6,     5,      3,     7,    0,    0,    1,    0,  0,   4},
     1024, 1536, 4096, 128 << 10, NULL},
    /* Not measured: these follow AVX-512 where registers decide, and AVX2 where lanes do. */
    {"NEON",        {4,    24,   23,  6,    16,      3,     7,    0,    1,    1,    0,  0,   4},
     1024, 1536, 4096, 128 << 10, NULL},
    /* Zen 3 for the float kernels, and Skylake-SP for the rest. */
    {"AVX2",        {4,     4,   23,  6,     5,      3,     7,    0,    1,    1,    0,  0,   4},
     1024, 1536, 4096, 128 << 10, &tunings[AVX2_AMD_TUNING]},
    /* Zen 3. The streams follow a trial of one token on Zen 4, and were not timed here. */
    {"AVX2, AMD",   {4,     4,   23,  6,     5,      3,     7,    0,    1,    1,    1,  2,   4},
     1024, 1536,    0, 128 << 10, NULL},
    /* Zen 5 for the float kernels, and Skylake-SP for the rest. */
    {"AVX-512",     {4,    24,  159,  6,    16,      3,     7,    0,    6,    1,    0,  0,   4},
     1024, 1536, 4096, 128 << 10, NULL},
    /* Zen 5 for the kernels, Ice Lake for four streams, and Skylake-SP for the leads. */
    {"VNNI",        {4,    24,  159,  6,    16,      1,     1,  127,    6,    1,    0,  0,   4},
     1024, 1536, 4096, 128 << 10, &tunings[AVX512_AMD_TUNING]},
    /* Zen 5. The streams, and INT8_DIRECT for their sake, follow a trial of one token on Zen 4. */
    {"VNNI, AMD",   {4,    24,  159,  6,    16,      2,     2,  127,    6,    1,    4,  2,   4},
     1024, 1536,    0, 128 << 10, NULL},
};
/* clang-format on */

#endif
