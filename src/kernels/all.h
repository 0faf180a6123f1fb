/* Every kernel but the narrow products, for the instruction set whose header was included first. */
#ifndef SWIGLU_KERNELS_ALL_H
#define SWIGLU_KERNELS_ALL_H

#include "kernels/attention/column_lanes.h"
#include "kernels/attention/query_lanes.h"
#include "kernels/decoders/all.h"
#include "kernels/elementwise/gate.h"
#include "kernels/elementwise/rows.h"
#include "kernels/products/decoded_tiles.h"
#include "kernels/products/float_rows.h"
#include "kernels/products/float_tiles.h"
#include "kernels/products/widened_tiles.h"
#include "kernels/strips.h"

#ifdef SWIGLU_SIMD_PORTABLE_H
#include "kernels/products/plain_floats.h"
#define MULTIPLY_FLOAT_SLICE multiply_slice_plainly
#define MULTIPLY_FLOAT_ROWS multiply_rows_plainly
#else
#define MULTIPLY_FLOAT_SLICE multiply_float_slice
#define MULTIPLY_FLOAT_ROWS multiply_float_rows
#endif

/* On four plain lanes, arithmetic and not memory limits a product, so nothing is compressed. */
#ifdef SWIGLU_SIMD_GENERIC_H
#define IF_COMPRESSING(function) NULL
#define COMPRESSED_KERNEL(name) NULL
#else
#include "kernels/products/compressed_tiles.h"
#define IF_COMPRESSING(function) IF_KEPT(BF16, function)
#define COMPRESSED_KERNEL(name)                                                                    \
    (INDEX_##name == INDEX_BF16 ? IF_COMPRESSING(compressed_tiles_BF16) : NULL)
static inline void compressed_tiles_BF16(const slice_product *product, prefetcher *ahead) {
    multiply_compressed(&format_BF16, product, ahead);
}
#endif

/* A type's own kernels are the shared bodies, called with its facts and functions as literals. */
#define PACKING_OF(name)                                                                           \
    static inline void pack_strip_##name(const strip_source *source, uint8_t *strip,               \
                                         prefetcher *ahead) {                                      \
        pack_strip(&format_##name, pack_##name, *source, strip, ahead);                            \
    }

#define PRODUCTS_OF(name)                                                                          \
    static inline void widen_##name(const packed_slice *slice, size_t strip, float *to,            \
                                    prefetcher *ahead) {                                           \
        widen_floats(&format_##name, *slice, strip, to, ahead);                                    \
    }                                                                                              \
    __attribute__((noinline, unused)) static void float_tiles_##name(const slice_product *product, \
                                                                     prefetcher *ahead) {          \
        MULTIPLY_FLOAT_SLICE(&format_##name, *product, ahead);                                     \
    }                                                                                              \
    static inline void float_rows_##name(const slice_product *product, prefetcher *ahead) {        \
        (void)ahead;                                                                               \
        MULTIPLY_FLOAT_ROWS(&format_##name, *product);                                             \
    }                                                                                              \
    static inline void widened_tiles_##name(const slice_product *product, prefetcher *ahead) {     \
        multiply_widened(widen_##name, float_tiles_F32, *product, ahead);                          \
    }

ALL_TYPES(PACKING_OF)
QUANTISED_TYPES(DECODING_OF)
FLOAT_TYPES(PRODUCTS_OF)

static inline void widened_tiles_quantised(const slice_product *product, prefetcher *ahead) {
    multiply_widened(widen_quantised, float_tiles_F32, *product, ahead);
}

#define FLOAT_ENTRY(name)                                                                          \
    [INDEX_##                                                                                      \
        name] = {.pack = IF_KEPT(name, pack_strip_##name), .widen = IF_KEPT(name, widen_##name)},

#define QUANTISED_ENTRY(name)                                                                      \
    [INDEX_##name] = {.pack = IF_KEPT(name, pack_strip_##name),                                    \
                      .decode = IF_DECODED(name, decode_parts_##name),                             \
                      .widen = widen_quantised},

#define FLOAT_PRODUCTS(name)                                                                       \
    [INDEX_##name] = {.are_built = true,                                                           \
                      .of = {[FLOAT_ROWS] = IF_KEPT(name, float_rows_##name),                      \
                             [COMPRESSED_TILES] = COMPRESSED_KERNEL(name),                         \
                             [FLOAT_TILES] = IF_KEPT(name, float_tiles_##name),                    \
                             [WIDENED_TILES] = INDEX_##name == INDEX_F32                           \
                                                   ? NULL                                          \
                                                   : IF_KEPT(name, widened_tiles_##name)}},

#define QUANTISED_PRODUCTS(name)                                                                   \
    [INDEX_##name] = {                                                                             \
        .are_built = true,                                                                         \
        .of = {[DECODED_TILES] = multiply_decoded, [WIDENED_TILES] = widened_tiles_quantised}},

static const products products_by_f32[TYPE_COUNT] = {FLOAT_TYPES(FLOAT_PRODUCTS)
                                                         QUANTISED_TYPES(QUANTISED_PRODUCTS)};

/* For a product_table. */
#define F32_ENTRIES .by[BY_F32] = products_by_f32

static const attention_kernels own_attention = {
    .lanes = LANES,
    .widen = widen_cache,
    .cap = cap_scores,
    .methods = {[COLUMN_LANES] = {.score = score_by_columns,
                                  .soften = soften_by_columns,
                                  .mix = mix_by_columns},
                [QUERY_LANES] = {.score = score_by_queries,
                                 .soften = soften_by_queries,
                                 .mix = mix_by_queries}}};

#define KERNEL_TABLE                                                                               \
    {                                                                                              \
        .gate = gate, .gate_backward = gate_backward, .count_magnitudes = count_magnitudes,        \
        .scale_rows = scale_rows, .transpose = transpose, .dot = dot,                              \
        .scale_product = scale_product, .to_16_bits = to_16_bits, .to_f32 = to_f32,                \
        .round_rows = round_rows, .pack_transposed = pack_transposed,                              \
        .narrow = IF_COMPRESSING(narrow_to_bf16), .compress = IF_COMPRESSING(compress_strip),      \
        .expand = IF_COMPRESSING(expand_bands), .attention = &own_attention,                       \
        .types = {FLOAT_TYPES(FLOAT_ENTRY) QUANTISED_TYPES(QUANTISED_ENTRY)},                      \
    }

#endif
