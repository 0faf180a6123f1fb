/* Float weights times bf16 inputs, for an instruction set that multiplies them in pairs. */
#ifndef SWIGLU_KERNELS_BF16_PAIRS_H
#define SWIGLU_KERNELS_BF16_PAIRS_H

#include "kernels/bf16_strips.h"
#include "kernels/products/compressed_tiles.h"
#include "kernels/products/float_rows.h"
#include "kernels/products/float_tiles.h"

__attribute__((noinline, unused)) static void float_tiles_of_pairs(const slice_product *product,
                                                                   prefetcher *ahead) {
    multiply_float_slice(&format_BF16_PAIRS, *product, ahead);
}

static inline void float_rows_of_pairs(const slice_product *product, prefetcher *ahead) {
    (void)ahead;
    multiply_float_rows(&format_BF16_PAIRS, *product);
}

static inline void compressed_tiles_of_pairs(const slice_product *product, prefetcher *ahead) {
    multiply_compressed(&format_BF16_PAIRS, product, ahead);
}

/* The other floats become a slice of bf16 in scratch memory. */
static inline void widened_tiles_of_pairs(const slice_product *product, prefetcher *ahead) {
    slice_product p = *product;
    p.weights.data = p.scratch;
    p.weights.stride = strip_bytes(&format_BF16, SLICE);
    for (size_t strip = 0; strip < p.weights.strips; strip++)
        widen_to_bf16(&product->weights, strip, (uint8_t *)p.scratch + strip * p.weights.stride,
                      ahead);
    float_tiles_of_pairs(&p, ahead);
}

static const products products_by_bf16_pairs[TYPE_COUNT] = {
    [INDEX_F32] = {.are_built = true, .of[WIDENED_TILES] = widened_tiles_of_pairs},
    [INDEX_F16] = {.are_built = true, .of[WIDENED_TILES] = widened_tiles_of_pairs},
    [INDEX_F8_E4M3] = {.are_built = true, .of[WIDENED_TILES] = widened_tiles_of_pairs},
    [INDEX_BF16] = {.are_built = true,
                    .of = {[FLOAT_ROWS] = IF_KEPT(BF16, float_rows_of_pairs),
                           [COMPRESSED_TILES] = IF_KEPT(BF16, compressed_tiles_of_pairs),
                           [FLOAT_TILES] = float_tiles_of_pairs}}};

/* For a product_table. */
#define BF16_PAIRS_ENTRIES .by[BY_BF16_PAIRS] = products_by_bf16_pairs

#endif
