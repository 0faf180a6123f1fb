/* From the caller's rows to a packed strip. */
#ifndef SWIGLU_KERNELS_DECODERS_PACK_H
#define SWIGLU_KERNELS_DECODERS_PACK_H

#include "kernels/decoders/blocks.h"
#include "kernels/decoders/floats.h"
#include "kernels/prefetch.h"

INLINE void pack_as(swiglu_type type, strip_source source, uint8_t *strip, prefetcher *ahead) {
    const format f = format_of(type);
    const size_t step = max_size(f.block_length, BLOCK);
    pacer pace = start_pacing(ahead, source.depth / step * (STRIP / LANES));
    for (size_t row = 0; row < STRIP; row += LANES)
        for (size_t column = 0; column < source.depth; column += step) {
            const size_t block = blocks_in(&f, column);
            const packing p = {source.data + row * source.stride + block * f.block_bytes,
                               source.stride, strip + block * STRIP * f.packed_bytes, row};
            prefetch_step(&pace);
            if (f.coding == NOT_CODED)
                pack_floats(type, p);
            else
                pack_block(type, p, &source, column);
        }
    stop_pacing(&pace, ahead);
}

/* An [in, out] matrix is in the packed order already. */
INLINE void pack_transposed(strip_source source, uint8_t *strip, prefetcher *ahead) {
    enum { STEP = 8, PLANE = STRIP * sizeof(float) };
    pacer pace = start_pacing(ahead, pieces(source.depth, STEP));
    for (size_t column = 0; column < source.depth; column++) {
        if (column % STEP == 0) prefetch_step(&pace);
        UNROLLED for (size_t i = 0; i < PLANE; i += sizeof(vu)) {
            v_store_bits(strip + column * PLANE + i,
                         v_load_bits(source.data + column * source.stride + i));
        }
    }
    if (source.depth % 2) memset(strip + source.depth * PLANE, 0, PLANE);
    stop_pacing(&pace, ahead);
}

static void pack(const strip_source *source, uint8_t *strip, prefetcher *ahead) {
    if (source->transposed) {
        pack_transposed(*source, strip, ahead);
        return;
    }
    switch (source->type) {
        FLOAT_CASES(pack_as, *source, strip, ahead);
        QUANTISED_CASES(pack_as, *source, strip, ahead);
    default: break;
    }
}

#endif
