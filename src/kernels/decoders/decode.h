/* From a packed strip of any type to one of f32. */
#ifndef SWIGLU_KERNELS_DECODERS_DECODE_H
#define SWIGLU_KERNELS_DECODERS_DECODE_H

#include "kernels/decoders/blocks.h"
#include "kernels/decoders/floats.h"
#include "kernels/prefetch.h"

INLINE void decode_block(swiglu_type type, packed_rows p, float *to) {
    const block_scales s = scales_of(type, p);
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        const vu codes = codes_of(type, p, quad);
        UNROLLED for (unsigned byte = 0; byte < 4; byte++) {
            v_store(to + (size_t)(4 * quad + byte) * STRIP, weight_of(type, &s, codes, quad, byte));
        }
    }
}

INLINE void decode_floats(swiglu_type type, const uint8_t *rows, size_t depth, float *to) {
    for (size_t k = 0; k < depth; k += 2) {
        const uint8_t *pair = rows + k * STRIP * format_of(type).block_bytes;
        v_store(to + k * STRIP, float_weights(type, pair, 0));
        v_store(to + (k + 1) * STRIP, float_weights(type, pair, 1));
    }
}

INLINE void decode_as(swiglu_type type, const uint8_t *strip, size_t depth, float *to,
                      prefetcher *ahead) {
    const format f = format_of(type);
    pacer pace = start_pacing(ahead, pieces(depth, BLOCK));
    for (size_t column = 0; column < depth; column += BLOCK) {
        prefetch_step(&pace);
        for (size_t row = 0; row < STRIP; row += LANES) {
            float *values = to + column * STRIP + row;
            if (f.coding == NOT_CODED)
                decode_floats(type, strip + strip_bytes(&f, column) + float_row_offset(type, row),
                              min_size(BLOCK, depth - column), values);
            else
                decode_block(type, rows_at(type, strip, row, column), values);
        }
    }
    stop_pacing(&pace, ahead);
}

static void decode(swiglu_type type, const uint8_t *strip, size_t depth, float *to,
                   prefetcher *ahead) {
    switch (type) {
        FLOAT_CASES(decode_as, strip, depth, to, ahead);
        QUANTISED_CASES(decode_as, strip, depth, to, ahead);
    default: break;
    }
}

#endif
