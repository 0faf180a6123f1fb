/* The f32 tiles, on strips that a product has just made in its own scratch memory. */
#ifndef SWIGLU_GEMM_F32_STRIPS_H
#define SWIGLU_GEMM_F32_STRIPS_H

#include "targets/dispatch.h"

/* Up to PANEL rows, as [strips][depth][STRIP]. The depth is even, and at most a slice. */
static inline packed_slice f32_strips(const float *strips, size_t rows, size_t depth) {
    return (packed_slice){.format = &format_F32,
                          .data = (const uint8_t *)strips,
                          .stride = sizeof(float) * STRIP * depth,
                          .strips = pieces(rows, STRIP),
                          .depth = depth};
}

static inline void multiply_f32_strips(const slice_product *product) {
    products_of(BY_F32, &format_F32)->of[FLOAT_TILES](product, &NO_PREFETCHES);
}

#endif
