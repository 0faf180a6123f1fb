/* Weights of any type times f32 inputs. */
#ifndef SWIGLU_KERNELS_PRODUCTS_MULTIPLY_FLOAT_H
#define SWIGLU_KERNELS_PRODUCTS_MULTIPLY_FLOAT_H

#include "kernels/products/float_rows.h"
#include "kernels/products/float_tiles.h"
#include "kernels/products/multiply_blocks.h"

/* One token, with the weights decoded in registers. Two chains are enough to hide an FMA's latency
 * behind the decoding. */
enum { CHAINS = 2 };

INLINE void coded_block(swiglu_type type, const packed_rows rows[CHAINS], const float *x,
                        vf sums[CHAINS]) {
    block_scales scales[CHAINS];
    UNROLLED for (size_t v = 0; v < CHAINS; v++) { scales[v] = scales_of(type, rows[v]); }
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        UNROLLED for (size_t v = 0; v < CHAINS; v++) {
            const vu codes = codes_of(type, rows[v], quad);
            UNROLLED for (unsigned step = 0; step < 4; step++) {
                const unsigned byte = chain_column(step);
                sums[v] = v_accumulate(weight_of(type, &scales[v], codes, quad, byte),
                                       v_splat(x[4 * quad + byte]), sums[v]);
            }
        }
    }
}

INLINE void multiply_coded(swiglu_type type, slice_product p, prefetcher *ahead) {
    const size_t height = (size_t)CHAINS * LANES;
    pacer pace = start_pacing(ahead, pieces(p.strips * STRIP, height) * (p.depth / BLOCK));
    for (size_t row = 0; row < p.strips * STRIP; row += height) {
        vf sums[CHAINS] = {0};
        for (size_t column = 0; column < p.depth; column += BLOCK) {
            packed_rows rows[CHAINS];
            UNROLLED for (size_t v = 0; v < CHAINS; v++) {
                const size_t first = row + v * LANES;
                rows[v] = rows_at(type, strip_of_row(&p, first), first % STRIP, column);
            }
            prefetch_step(&pace);
            coded_block(type, rows, (const float *)p.input + column, sums);
        }
        UNROLLED for (size_t v = 0; v < CHAINS; v++) {
            store_sum(p.sums + row + v * LANES, sums[v], p.add);
        }
    }
    stop_pacing(&pace, ahead);
}

static void multiply_float(const slice_product *product, prefetcher *ahead) {
    switch (product->type) {
        FLOAT_CASES(multiply_floats, *product, ahead);
        QUANTISED_CASES(multiply_coded, *product, ahead);
    default: break;
    }
}

static void multiply_rows(const row_product *product) {
    switch (product->weights.type) {
        FLOAT_CASES(multiply_rows_as, *product);
        QUANTISED_CASES(multiply_blocks, false, *product);
    default: break;
    }
}

#endif
