/* What each weight type is made of. These are facts only: kernels/decoders reads the bits. */
#ifndef SWIGLU_FORMATS_TYPES_H
#define SWIGLU_FORMATS_TYPES_H

#include "base/numbers.h"
#include "swiglu.h"

/* Each name here needs its facts below, and a quantised one needs pack_NAME and decode_NAME in
 * kernels/decoders. The library does not compile without them. */
/* clang-format off */
#define FLOAT_TYPES(X) X(F32) X(F16) X(BF16) X(F8_E4M3)
#define ONE_PART_TYPES(X) X(Q8_0) X(I8_GROUPED) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(IQ4_NL) X(MXFP4)
#define SMALL_CODEBOOK_TYPES(X) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S)
#define CODEBOOK_TYPES(X) X(IQ1_S) X(IQ1_M) SMALL_CODEBOOK_TYPES(X)
#define K_TYPES(X) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K)
#define SHIFTED_TYPES(X) /* whose codes are found by shifts and masks */                           \
    ONE_PART_TYPES(X) X(IQ4_XS) X(NVFP4) K_TYPES(X) X(TQ2_0) X(Q1_0) X(Q2_0)
#define QUANTISED_TYPES(X) SHIFTED_TYPES(X) X(TQ1_0) CODEBOOK_TYPES(X)
#define ALL_TYPES(X) FLOAT_TYPES(X) QUANTISED_TYPES(X)
/* clang-format on */

#define TYPE_INDEX(name) INDEX_##name,
enum { ALL_TYPES(TYPE_INDEX) TYPE_COUNT };

/* A build may keep only some types, as in -DSWIGLU_TYPES=Q4_0+Q8_0. It always has F32. */
#ifdef SWIGLU_TYPES
#define TYPE_BIT(name) name = 1 << INDEX_##name,
enum { ALL_TYPES(TYPE_BIT) };
_Static_assert(TYPE_COUNT <= 31, "each type needs a bit of an int");
#define IS_KEPT(name) ((((SWIGLU_TYPES) | F32) & (name)) != 0)
#else
#define IS_KEPT(name) true
#endif
/* The compiler drops what a table then no longer names. */
#define IF_KEPT(name, function) (IS_KEPT(name) ? (function) : NULL)
/* Backward turns any quantised type into grouped int8, so every build can decode that. */
#define IF_DECODED(name, function)                                                                 \
    (IS_KEPT(name) || INDEX_##name == INDEX_I8_GROUPED ? (function) : NULL)

enum {
    /* Packed weights lie in strips of this many rows, with a row in each 32-bit lane. */
    STRIP = 16,
    /* Quantised weights are decoded, and int8 inputs rounded, this many columns at a time. */
    PART = 32,
    /* Without a 32-bit dot, codes that reach further are wide: see kernels/products/int8/form.h. */
    NARROW_REACH = 64
};

/* A quantised weight is scale * (code - centre) + minimum. FORMAT refuses the few
 * combinations of facts that no kernel serves. */
typedef struct format {
    swiglu_type type;
    unsigned index; /* its place in ALL_TYPES */
    const char *name;
    size_t block_length, block_bytes;
    size_t packed_bytes;   /* of one row's block in a strip */
    unsigned scale_length; /* the weights in a part that share a scale: 32 or 16; 0 for floats */
    bool has_minimum;      /* one beside each scale */
    unsigned centre;
    unsigned reach;       /* the largest |code - centre| */
    const uint8_t *table; /* if set, the block holds 4-bit indices of the codes in this */
    unsigned period;      /* parts after which the codes' places within their bytes repeat */
} format;

/* Twice the FP4 value, plus 12. */
static const uint8_t fp4_codes[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
static const uint8_t iq4_codes[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                      129, 141, 153, 166, 181, 197, 217, 241};
/* For the codebook types, an index is a level from the codebook, plus 8 for the sign. IQ1's sign
 * is that of a shift by one eighth. */
static const uint8_t iq1_codes[16] = {9, 17, 25, [8] = 7, 15, 23};
static const uint8_t iq2_codes[16] = {72, 89, 107, [8] = 56, 39, 21};
static const uint8_t iq3_xxs_codes[16] = {68, 76, 84, 92, 100, 108, 116, 126,
                                          60, 52, 44, 36, 28,  20,  12,  2};
static const uint8_t iq3_s_codes[16] = {17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1};

#define FORMAT(name, length, bytes, packed, scale, minimum, centre, reach, table, period)          \
    _Static_assert((scale) == 0 || (scale) == PART || (scale) == PART / 2,                         \
                   #name ": no kernel has that scale length");                                     \
    _Static_assert((reach) <= NARROW_REACH || ((scale) == PART && !(minimum)),                     \
                   #name ": no kernel has wide codes with two scales or a minimum");               \
    _Static_assert((reach) > NARROW_REACH || (centre) + (reach) < 128,                             \
                   #name ": two products of narrow codes must fit a short");                       \
    _Static_assert(!(minimum) || (reach) <= 32, #name ": no row kernel has that with a minimum");  \
    _Static_assert(!(minimum) || (centre) == 0, #name ": no kernel has a centre and a minimum");   \
    static const format format_##name = {                                                          \
        SWIGLU_##name, INDEX_##name, #name,  length, bytes, packed,                                \
        scale,         minimum,      centre, reach,  table, period}

/* clang-format off */
/*                 block: length bytes packed | scale minimum centre reach table     period */
FORMAT(F32,                 1,    4,    4,       0,   false,    0,    0,  NULL,          0);
FORMAT(F16,                 1,    2,    2,       0,   false,    0,    0,  NULL,          0);
FORMAT(BF16,                1,    2,    2,       0,   false,    0,    0,  NULL,          0);
FORMAT(F8_E4M3,             1,    1,    1,       0,   false,    0,    0,  NULL,          0);
FORMAT(Q8_0,               32,   34,   34,      32,   false,  128,  128,  NULL,          1);
FORMAT(I8_GROUPED,         32,   32,   36,      32,   false,  128,  128,  NULL,          1);
FORMAT(Q4_0,               32,   18,   18,      32,   false,    8,    8,  NULL,          1);
FORMAT(Q4_1,               32,   20,   20,      32,   true,     0,   15,  NULL,          1);
FORMAT(Q5_0,               32,   22,   22,      32,   false,   16,   16,  NULL,          1);
FORMAT(Q5_1,               32,   24,   24,      32,   true,     0,   31,  NULL,          1);
FORMAT(IQ4_NL,             32,   18,   18,      32,   false,  128,  127,  iq4_codes,     1);
FORMAT(IQ4_XS,            256,  136,  138,      32,   false,  128,  127,  iq4_codes,     1);
FORMAT(MXFP4,              32,   17,   17,      32,   false,   12,   12,  fp4_codes,     1);
FORMAT(NVFP4,              64,   36,   40,      16,   false,   12,   12,  fp4_codes,     1);
FORMAT(Q2_K,              256,   84,   84,      16,   true,     0,    3,  NULL,          4);
FORMAT(Q3_K,              256,  110,  114,      16,   false,    4,    4,  NULL,          4);
FORMAT(Q4_K,              256,  144,  148,      32,   true,     0,   15,  NULL,          2);
FORMAT(Q5_K,              256,  176,  180,      32,   true,     0,   31,  NULL,          2);
FORMAT(Q6_K,              256,  210,  210,      16,   false,   32,   32,  NULL,          1);
FORMAT(IQ1_S,             256,   50,   50,      32,   false,   16,    9,  iq1_codes,     1);
FORMAT(IQ1_M,             256,   56,   58,      16,   false,   16,    9,  iq1_codes,     1);
FORMAT(IQ2_XXS,           256,   66,   70,      32,   false,   64,   43,  iq2_codes,     1);
FORMAT(IQ2_XS,            256,   74,   74,      16,   false,   64,   43,  iq2_codes,     1);
FORMAT(IQ2_S,             256,   82,   82,      16,   false,   64,   43,  iq2_codes,     1);
FORMAT(IQ3_XXS,           256,   98,  102,      32,   false,   64,   62,  iq3_xxs_codes, 1);
FORMAT(IQ3_S,             256,  110,  110,      32,   false,   16,   15,  iq3_s_codes,   1);
FORMAT(TQ1_0,             256,   54,   54,      32,   false,    1,    1,  NULL,          8);
FORMAT(TQ2_0,             256,   66,   66,      32,   false,    1,    2,  NULL,          4);
FORMAT(Q1_0,              128,   18,   18,      32,   false,    1,    1,  NULL,          1);
FORMAT(Q2_0,               64,   18,   18,      32,   false,    1,    2,  NULL,          1);
/* clang-format on */

/* Its blocks have no bytes if this build lacks the type. */
const format *swiglu_find_format(swiglu_type type);

static inline format format_of(swiglu_type type) { return *swiglu_find_format(type); }

static inline bool is_quantised(const format *f) { return f->scale_length != 0; }

/* Of at most 1,024 entries. */
static inline bool has_small_codebook(const format *f) {
    return f->index >= INDEX_IQ2_XXS && f->index <= INDEX_IQ3_S;
}

static inline bool has_codebook(const format *f) { return f->index >= INDEX_IQ1_S; }

/* Block lengths are powers of two, so a shift divides. */
static inline size_t blocks_in(const format *f, size_t columns) {
    return columns >> __builtin_ctzll(f->block_length);
}

static inline size_t source_bytes(const format *f, size_t columns) {
    return saturating_product(blocks_in(f, columns), f->block_bytes);
}

/* Floats are packed in pairs of columns, with a zero after an odd last one. */
static inline size_t strip_bytes(const format *f, size_t columns) {
    return saturating_product(blocks_in(f, saturating_sum(columns, columns & 1)),
                              STRIP * f->packed_bytes);
}

#endif
