/* Every kernel but the narrow products, for the instruction set whose header was included first. */
#ifndef SWIGLU_KERNELS_ALL_H
#define SWIGLU_KERNELS_ALL_H

#include "kernels/decoders/all.h"
#include "kernels/elementwise/gate.h"
#include "kernels/elementwise/rows.h"
#include "kernels/products/decoded_tiles.h"
#include "kernels/products/float_rows.h"
#include "kernels/products/float_tiles.h"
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
#define COMPRESSED_PRODUCT(name)
#else
#include "kernels/products/compressed_tiles.h"
#define IF_COMPRESSING(function) IF_KEPT(BF16, function)
#define COMPRESSED_PRODUCT(name)                                                                   \
    .multiply_compressed =                                                                         \
        INDEX_##name == INDEX_BF16 ? IF_COMPRESSING(multiply_compressed) : NULL,                   \
    .expand_from_tokens = EXPAND_FROM_TOKENS
#endif

/* A type's own kernels are the shared bodies, called with its facts and functions as literals. */
#define PACKING_OF(name)                                                                           \
    static inline void pack_strip_##name(const strip_source *source, uint8_t *strip,               \
                                         prefetcher *ahead) {                                      \
        pack_strip(&format_##name, pack_##name, *source, strip, ahead);                            \
    }

#define DECODING_OF(name)                                                                          \
    static inline void decode_parts_##name(const uint8_t *strip, size_t parts, uint8_t less,       \
                                           void *to, size_t step, prefetcher *ahead) {             \
        decode_parts(&format_##name, decode_##name, strip, parts, less, to, step, ahead);          \
    }

#define PRODUCTS_OF(name)                                                                          \
    static inline void widen_##name(const packed_slice *slice, size_t strip, float *to,            \
                                    prefetcher *ahead) {                                           \
        widen_floats(&format_##name, *slice, strip, to, ahead);                                    \
    }                                                                                              \
    static inline void multiply_##name(const slice_product *product, prefetcher *ahead) {          \
        MULTIPLY_FLOAT_SLICE(&format_##name, *product, ahead);                                     \
    }                                                                                              \
    static inline void multiply_rows_##name(const row_product *product) {                          \
        MULTIPLY_FLOAT_ROWS(&format_##name, *product);                                             \
    }

ALL_TYPES(PACKING_OF)
QUANTISED_TYPES(DECODING_OF)
FLOAT_TYPES(PRODUCTS_OF)

/* F8 takes twice the work of a 16-bit type to widen, so that it pays sooner. */
#define FLOAT_ENTRY(name)                                                                          \
    [INDEX_##name] = {.pack = IF_KEPT(name, pack_strip_##name),                                    \
                      .widen = IF_KEPT(name, widen_##name),                                        \
                      .widen_from_tokens = INDEX_##name == INDEX_F32       ? SIZE_MAX              \
                                           : INDEX_##name == INDEX_F8_E4M3 ? FLOAT_TILE_TOKENS + 1 \
                                                                           : WIDEN_FROM_TOKENS,    \
                      .multiply = IF_KEPT(name, multiply_##name),                                  \
                      .multiply_rows = IF_KEPT(name, multiply_rows_##name),                        \
                      COMPRESSED_PRODUCT(name)},

#define QUANTISED_ENTRY(name)                                                                      \
    [INDEX_##name] = {.pack = IF_KEPT(name, pack_strip_##name),                                    \
                      .decode = IF_KEPT(name, decode_parts_##name),                                \
                      .widen = widen_quantised,                                                    \
                      .widen_from_tokens = DECODED_TOKENS + 1,                                     \
                      .multiply = multiply_decoded},

#define KERNEL_TABLE                                                                               \
    {                                                                                              \
        .gate = gate, .gate_backward = gate_backward, .count_magnitudes = count_magnitudes,        \
        .scale_rows = scale_rows, .transpose = transpose, .dot = dot,                              \
        .scale_product = scale_product, .to_half = to_half, .to_f32 = to_f32,                      \
        .round_rows = round_rows, .pack_transposed = pack_transposed,                              \
        .narrow = IF_COMPRESSING(narrow_to_bf16), .compress = IF_COMPRESSING(compress_strip),      \
        .expand = IF_COMPRESSING(expand_groups),                                                   \
        .single_pass_tokens = ACCUMULATORS / (PANEL / LANES),                                      \
        .types = {FLOAT_TYPES(FLOAT_ENTRY) QUANTISED_TYPES(QUANTISED_ENTRY)},                      \
    }

#endif
