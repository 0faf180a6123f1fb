/* bf16 weights times bf16 inputs, for an instruction set that multiplies them in pairs. */
#ifndef SWIGLU_KERNELS_BF16_PAIRS_H
#define SWIGLU_KERNELS_BF16_PAIRS_H

#include "kernels/products/compressed_tiles.h"
#include "kernels/products/float_rows.h"
#include "kernels/products/float_tiles.h"

static inline void multiply_pairs(const slice_product *product, prefetcher *ahead) {
    multiply_float_slice(&format_BF16, *product, ahead);
}

static inline void multiply_rows_of_pairs(const row_product *product) {
    multiply_float_rows(&format_BF16, *product);
}

#define BF16_PAIRS_TABLE                                                                           \
    {                                                                                              \
        .widen_from_tokens = SIZE_MAX, .multiply = IF_KEPT(BF16, multiply_pairs),                  \
        .multiply_rows = IF_KEPT(BF16, multiply_rows_of_pairs),                                    \
        .multiply_compressed = IF_KEPT(BF16, multiply_compressed),                                 \
        .expand_from_tokens = EXPAND_FROM_TOKENS,                                                  \
    }

#endif
