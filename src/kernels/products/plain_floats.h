/* FLOAT_TILES and FLOAT_ROWS on the portable path. Without literal sizes, the tiles would be
 * several times slower than these loops. */
#ifndef SWIGLU_KERNELS_PRODUCTS_PLAIN_FLOATS_H
#define SWIGLU_KERNELS_PRODUCTS_PLAIN_FLOATS_H

#include "kernels/products/float_tiles.h"

/* One token and one strip at a time. */
__attribute__((always_inline)) INLINE void multiply_slice_plainly(const format *f, slice_product p,
                                                                  prefetcher *ahead) {
    for (size_t strip = 0; strip < p.weights.strips; strip++)
        for (size_t token = 0; token < p.tokens; token++) {
            const uint8_t *pair = p.weights.data + strip * p.weights.stride;
            const float *x = (const float *)p.input + token * SLICE;
            const size_t apart = float_row_offset(f, LANES);
            vf sums[STRIP_VECTORS] = {0};
            prefetch_for(ahead, STRIP * p.weights.depth);
            for (size_t k = 0; k < p.weights.depth; k += 2, pair += strip_bytes(f, 2))
#pragma GCC unroll 4
                for (size_t v = 0; v < STRIP_VECTORS; v++) {
                    sums[v] = v_accumulate(float_weights(f, pair + v * apart, 1), v_splat(x[k + 1]),
                                           sums[v]);
                    sums[v] =
                        v_accumulate(float_weights(f, pair + v * apart, 0), v_splat(x[k]), sums[v]);
                }
            for (size_t v = 0; v < STRIP_VECTORS; v++)
                store_sum(p.sums + token * p.sums_stride + strip * STRIP + v * LANES, sums[v],
                          p.add);
        }
}

/* One row and one token at a time, on two chains. */
__attribute__((always_inline)) INLINE void multiply_rows_plainly(const format *f, slice_product p) {
    const size_t size = f->block_bytes, step = (size_t)2 * LANES;
    for (size_t row = 0; row < p.row_count; row++) {
        const uint8_t *weights = p.rows.data + row * p.rows.stride;
        uint8_t tail[2 * sizeof(vf)] = {0};
        memcpy(tail, weights + p.rows.depth / step * step * size, p.rows.depth % step * size);
        for (size_t t = 0; t < p.tokens; t++) {
            vf low = {0}, high = {0};
            for (size_t k = 0; k < p.rows.depth; k += step) {
                const uint8_t *w = k + step <= p.rows.depth ? weights + k * size : tail;
                const float *x = (const float *)slice_inputs(&p, k) + t * SLICE + k % SLICE;
                low = v_accumulate(load_floats(f->type, w), v_load(x), low);
                high =
                    v_accumulate(load_floats(f->type, w + LANES * size), v_load(x + LANES), high);
            }
            float *to = p.sums + t * p.sums_stride + row;
            *to = (p.add ? *to : 0) + v_add_across(low + high);
        }
    }
}

#endif
