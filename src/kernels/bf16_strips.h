/* Widening a strip of any type to bf16, for an instruction set that has v_round_to_pairs. Each
 * weight is rounded once, from its exact value. */
#ifndef SWIGLU_KERNELS_BF16_STRIPS_H
#define SWIGLU_KERNELS_BF16_STRIPS_H

#include "kernels/strips.h"

enum { PAIR_PLANE_BYTES = STRIP * 2 * sizeof(uint16_t) };

INLINE void half_to_bf16(bool has_minimum, const decoded_part *w, size_t half, size_t own,
                         uint8_t *to) {
    const vf scale = w->scale[own], minimum = has_minimum ? w->minimum[own] : scale;
    UNROLLED for (size_t pair = 0; pair < PART / 4; pair++) {
        const size_t quad = half * QUADS / 2 + pair / 2, byte = pair % 2 * 2;
        const vf even = weight_of(w, quad, byte, scale, has_minimum ? &minimum : NULL);
        const vf odd = weight_of(w, quad, byte + 1, scale, has_minimum ? &minimum : NULL);
        v_store_bits(to + pair * PAIR_PLANE_BYTES, v_round_to_pairs(even, odd));
    }
}

static inline void quantised_to_bf16(const packed_slice *s, size_t strip, uint8_t *to,
                                     prefetcher *ahead) {
    const format f = *s->format;
    const size_t parts = s->depth / PART;
    decoded_part decoded[SLICE / PART * STRIP_VECTORS];
    decode_signed(s, strip, decoded, STRIP_VECTORS, ahead);
    prefetcher lines = *ahead;
    for (size_t i = 0; i < parts * STRIP_VECTORS; i++) {
        uint8_t *pairs =
            to + i / STRIP_VECTORS * PART / 2 * PAIR_PLANE_BYTES + i % STRIP_VECTORS * sizeof(vu);
        prefetch_for(&lines, WIDENING_WORK * LANES * PART);
        ROLLED for (size_t half = 0; half < 2; half++) {
            if (f.has_minimum)
                half_to_bf16(true, &decoded[i], half, scale_of_half(&f, half), pairs);
            else
                half_to_bf16(false, &decoded[i], half, scale_of_half(&f, half), pairs);
            pairs += PART / 4 * PAIR_PLANE_BYTES;
        }
    }
    keep_progress(ahead, &lines);
}

INLINE void floats_to_bf16(const format *f, packed_slice s, size_t strip, uint8_t *to,
                           prefetcher *ahead) {
    const uint8_t *from = s.data + strip * s.stride;
    prefetcher lines = *ahead;
    for (size_t pair = 0; pair < s.depth / 2; pair++) {
        prefetch_for(&lines, WIDENING_WORK * 2 * STRIP);
        UNROLLED for (size_t row = 0; row < STRIP; row += LANES) {
            const uint8_t *rows = from + pair * strip_bytes(f, 2) + float_row_offset(f, row);
            v_store_bits(to + pair * PAIR_PLANE_BYTES + float_row_offset(&format_BF16, row),
                         f->type == SWIGLU_BF16 ? v_load_bits(rows)
                                                : v_round_to_pairs(float_weights(f, rows, 0),
                                                                   float_weights(f, rows, 1)));
        }
    }
    keep_progress(ahead, &lines);
    if (s.depth % PART)
        memset(to + s.depth / 2 * PAIR_PLANE_BYTES, 0, -s.depth % PART / 2 * PAIR_PLANE_BYTES);
}

__attribute__((noinline, unused)) static void widen_to_bf16(const packed_slice *s, size_t strip,
                                                            uint8_t *to, prefetcher *ahead) {
    switch (s->format->type) {
    case SWIGLU_F32: floats_to_bf16(&format_F32, *s, strip, to, ahead); break;
    case SWIGLU_F16: floats_to_bf16(&format_F16, *s, strip, to, ahead); break;
    case SWIGLU_BF16: floats_to_bf16(&format_BF16, *s, strip, to, ahead); break;
    case SWIGLU_F8_E4M3: floats_to_bf16(&format_F8_E4M3, *s, strip, to, ahead); break;
    default: quantised_to_bf16(s, strip, to, ahead);
    }
}

/* For a product_table. */
#define BF16_STRIPS_ENTRIES .widen_to_bf16 = widen_to_bf16

#endif
