/* The table of products with int8 inputs, for the instruction set whose header was included first.
 * products/definitions.h says what they compute. */
#ifndef SWIGLU_KERNELS_INT8_H
#define SWIGLU_KERNELS_INT8_H

#include "kernels/decoders/all.h"
#include "kernels/products/int8/direct.h"
#include "kernels/products/int8/held.h"
#include "kernels/products/int8/rows.h"
#include "kernels/strips.h"

#ifdef HAS_INT8_MATRICES
#include "kernels/products/int8/matrices.h"
#define MANY_TOKENS_KERNEL INT8_MATRICES
#define MULTIPLY_MANY_TOKENS multiply_matrices
#else
#include "kernels/products/int8/tiles.h"
#define MANY_TOKENS_KERNEL INT8_TILES
#define MULTIPLY_MANY_TOKENS multiply_int8_tiles
#endif

/* Every form has a kernel for many tokens. The compiler drops those that no type calls. */
#define KERNEL_OF_FORM(scales, minimum, quads, wide)                                               \
    __attribute__((noinline, unused)) static void many_tokens_##scales##minimum##quads##wide(      \
        const slice_product *product, prefetcher *ahead) {                                         \
        MULTIPLY_MANY_TOKENS((int8_form){scales, minimum, quads, wide}, *product, ahead);          \
    }

#define CALL_IF_FORM_IS(scales, minimum, quads, wide)                                              \
    if (same_form(form, (int8_form){scales, minimum, quads, wide}))                                \
        many_tokens_##scales##minimum##quads##wide(product, ahead);

ALL_FORMS(KERNEL_OF_FORM)

__attribute__((always_inline)) INLINE void many_tokens(int8_form form, const slice_product *product,
                                                       prefetcher *ahead){
    ALL_FORMS(CALL_IF_FORM_IS)}

#define INT8_KERNELS_OF(name)                                                                      \
    static inline void direct_##name(const slice_product *product, prefetcher *ahead) {            \
        multiply_directly(&format_##name, decode_##name, false, *product, ahead);                  \
    }                                                                                              \
    static inline void one_token_##name(const slice_product *product, prefetcher *ahead) {         \
        multiply_directly(&format_##name, decode_##name, true, *product, ahead);                   \
    }                                                                                              \
    static inline void held_##name(const slice_product *product, prefetcher *ahead) {              \
        multiply_held(&format_##name, decode_##name, *product, ahead);                             \
    }                                                                                              \
    static inline void many_tokens_##name(const slice_product *product, prefetcher *ahead) {       \
        many_tokens(form_of(&format_##name), product, ahead);                                      \
    }

QUANTISED_TYPES(INT8_KERNELS_OF)

/* The types that have cell decoders. On four plain lanes, arithmetic limits a product, and packing
 * adds little to it. */
#ifdef SWIGLU_SIMD_GENERIC_H
#define ROW_TYPES(X)
#else
#define ROW_TYPES(X) ONE_PART_TYPES(X) X(IQ4_XS) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K)
#endif

#define ROWS_OF(name)                                                                              \
    static inline void int8_rows_##name(const slice_product *product, prefetcher *ahead) {         \
        (void)ahead;                                                                               \
        multiply_int8_rows(&format_##name, cells_##name, product);                                 \
    }

    ROW_TYPES(ROWS_OF)

/* For the other types decoding is the larger cost, and two strips at once gain nothing. */
/* clang-format off */
#define HELD_TYPES(X)                                                                              \
    ONE_PART_TYPES(X) X(IQ4_XS) X(NVFP4) X(Q2_K) X(Q4_K) X(Q6_K) X(TQ2_0) X(Q1_0) X(Q2_0)
/* clang-format on */

#define INT8_PRODUCTS(name)                                                                        \
    [INT8_ONE_TOKEN] = IF_KEPT(name, one_token_##name), [MANY_TOKENS_KERNEL] =                     \
                                                            IF_KEPT(name, many_tokens_##name)

#define COMMON_ENTRY(name) [INDEX_##name].of = {INT8_PRODUCTS(name)},
#define DIRECT_ENTRY(name) [INDEX_##name].of[INT8_DIRECT] = IF_KEPT(name, direct_##name),
#define ROWS_ENTRY(name) [INDEX_##name].of[INT8_ROWS] = IF_KEPT(name, int8_rows_##name),
#define HELD_ENTRY(name)                                                                           \
    [INDEX_##name].of[INT8_HELD] = CAN_HOLD_CODES ? IF_KEPT(name, held_##name) : NULL,

#define INT8_TABLE                                                                                 \
    {                                                                                              \
        .part_bytes = input_part_bytes, .share_inputs = share_inputs, .round = round_to_int8,      \
        .has_wide_codes = has_wide_codes,                                                          \
        .types = {QUANTISED_TYPES(COMMON_ENTRY) QUANTISED_TYPES(DIRECT_ENTRY)                      \
                      HELD_TYPES(HELD_ENTRY) ROW_TYPES(ROWS_ENTRY)},                               \
    }

#endif
