/* WIDENED_TILES: many f32 tokens. Weights of any type become a slice of f32 in scratch memory, for
 * the f32 tiles. */
#ifndef SWIGLU_KERNELS_PRODUCTS_WIDENED_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_WIDENED_TILES_H

#include "kernels/table.h"

static inline void multiply_widened(widen_fn *widen, multiply_fn *f32_tiles, slice_product p,
                                    prefetcher *ahead) {
    for (size_t strip = 0; strip < p.weights.strips; strip++)
        widen(&p.weights, strip, (float *)p.scratch + strip * STRIP * SLICE, ahead);
    p.weights.data = p.scratch;
    p.weights.stride = sizeof(float) * STRIP * SLICE;
    f32_tiles(&p, ahead);
}

#endif
