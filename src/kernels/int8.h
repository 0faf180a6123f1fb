/* The table of products with int8 inputs, for the instruction set whose header was included first.
 * products/definitions.h says what they compute. */
#ifndef SWIGLU_KERNELS_INT8_H
#define SWIGLU_KERNELS_INT8_H

#include "kernels/decoders/all.h"
#include "kernels/products/int8/held.h"
#include "kernels/products/int8/one_token.h"
#include "kernels/products/int8/rows.h"
#include "kernels/products/int8/turned.h"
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

#ifdef SWIGLU_COMPACT
INLINE void many_tokens(int8_form form, const slice_product *product, prefetcher *ahead) {
    MULTIPLY_MANY_TOKENS(form, *product, ahead);
}
#else
/* Every form has a kernel for many tokens. The compiler drops those that no type calls. */
#define KERNEL_OF_FORM(scales, minimum, quads, wide)                                               \
    __attribute__((noinline, unused)) static void many_tokens_##scales##minimum##quads##wide(      \
        const slice_product *product, prefetcher *ahead) {                                         \
        MULTIPLY_MANY_TOKENS((int8_form){scales, minimum, quads, wide, false}, *product, ahead);   \
    }

#define CALL_IF_FORM_IS(scales, minimum, quads, wide)                                              \
    if (same_form(form, (int8_form){scales, minimum, quads, wide, false}))                         \
        many_tokens_##scales##minimum##quads##wide(product, ahead);

/* clang-format off */
ALL_FORMS(KERNEL_OF_FORM)

INLINE void many_tokens(int8_form form, const slice_product *product, prefetcher *ahead) {
    ALL_FORMS(CALL_IF_FORM_IS)
}
/* clang-format on */
#endif

#define INT8_KERNELS_OF(name)                                                                      \
    static inline void one_token_##name(const slice_product *product, prefetcher *ahead) {         \
        multiply_one_token(&format_##name, decode_##name, *product, ahead);                        \
    }                                                                                              \
    static inline void held_##name(const slice_product *product, prefetcher *ahead) {              \
        multiply_held(&format_##name, decode_##name, *product, ahead);                             \
    }                                                                                              \
    static inline void many_tokens_##name(const slice_product *product, prefetcher *ahead) {       \
        many_tokens(form_of(&format_##name), product, ahead);                                      \
    }

QUANTISED_TYPES(INT8_KERNELS_OF)

static inline void many_tokens_turned(const slice_product *product, prefetcher *ahead) {
    if (DOT_IN_16_BITS)
        MULTIPLY_MANY_TOKENS(FORM_FOR_SHORTS, *product, ahead);
    else
        many_tokens(form_of(&format_I8_GROUPED), product, ahead);
}

/* The types that have cell decoders. Without vector instructions of its own, arithmetic limits a
 * product, and packing adds little to it. */
#ifdef SWIGLU_SIMD_GENERIC_H
#define ROW_TYPES(X)
#else
#define ROW_TYPES(X) ONE_PART_TYPES(X) X(IQ4_XS) K_TYPES(X)
#endif

#define ROWS_OF(name)                                                                              \
    static inline void int8_rows_##name(const slice_product *product, prefetcher *ahead) {         \
        (void)ahead;                                                                               \
        multiply_int8_rows(&format_##name, cells_##name, product);                                 \
    }

ROW_TYPES(ROWS_OF)

/* SHIFTED_TYPES have INT8_ONE_TOKEN and INT8_HELD everywhere. The other types decode slowly, and
 * get them only where they beat the tiles. Only the one-file build has a whole table with VBMI. */
#if LANES < 16
#define MORE_ONE_TOKEN_TYPES(X) CODEBOOK_TYPES(X)
#define MORE_HELD_TYPES(X) X(TQ1_0)
#elif defined HAS_VBMI
#define MORE_ONE_TOKEN_TYPES(X) X(TQ1_0) CODEBOOK_TYPES(X)
#elif defined HAS_VNNI /* CPUs with VBMI take the two large codebooks from here */
#define MORE_ONE_TOKEN_TYPES(X) X(TQ1_0) X(IQ1_S) X(IQ1_M)
#else
#define MORE_ONE_TOKEN_TYPES(X) X(TQ1_0)
#endif
#ifndef MORE_HELD_TYPES
#define MORE_HELD_TYPES(X)
#endif

#define MANY_ENTRY(name)                                                                           \
    [INDEX_##name].are_built = true,                                                               \
    [INDEX_##name].of[MANY_TOKENS_KERNEL] = IF_KEPT(name, many_tokens_##name),
#define ONE_ENTRY(name) [INDEX_##name].of[INT8_ONE_TOKEN] = IF_KEPT(name, one_token_##name),
#define ROWS_ENTRY(name) [INDEX_##name].of[INT8_ROWS] = IF_KEPT(name, int8_rows_##name),
#define HELD_ENTRY(name) [INDEX_##name].of[INT8_HELD] = IF_KEPT(name, held_##name),

/* For a product_table. It is a macro so that a unit builds only the kernels that it names. */
/* clang-format off */
#define INT8_ENTRIES                                                                               \
    .int8 = &(const int8_inputs){.part_bytes = input_part_bytes, .share_inputs = share_inputs,     \
                                 .round = round_to_int8, .has_wide_codes = has_wide_codes,         \
                                 .gradient_part_bytes = sizeof(byte_inputs),                       \
                                 .round_gradients = round_gradient_rows,                           \
                                 .turn_to_int8 = turn_to_int8},                                    \
    .by[BY_TURNED_INT8] = (const products[TYPE_COUNT]){                                            \
        [INDEX_I8_GROUPED] = {.are_built = true, .of[MANY_TOKENS_KERNEL] = many_tokens_turned}},   \
    .by[BY_INT8] = (const products[TYPE_COUNT]){                                                   \
        ROW_TYPES(ROWS_ENTRY)                                                                      \
        SHIFTED_TYPES(ONE_ENTRY) MORE_ONE_TOKEN_TYPES(ONE_ENTRY)                                   \
        SHIFTED_TYPES(HELD_ENTRY) MORE_HELD_TYPES(HELD_ENTRY)                                      \
        QUANTISED_TYPES(MANY_ENTRY)}
/* clang-format on */

#endif
