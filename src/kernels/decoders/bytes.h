/* Q8_0 and grouped int8. Packed: 32 codes, then the scale. */
#ifndef SWIGLU_KERNELS_DECODERS_BYTES_H
#define SWIGLU_KERNELS_DECODERS_BYTES_H

#include "kernels/decoders/strip.h"

INLINE void byte_codes(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) { w->codes[quad] = word_at(p, 4 * quad); }
}

INLINE void pack_Q8_0(packing p) { pack_with_scale_last(p, PART, EACH_BYTE(stored_centre(128))); }

INLINE void decode_Q8_0(packed_part p, decoded_part *w) {
    byte_codes(p, w);
    w->scale[0] = f16_at(p, PART);
}

INLINE void pack_I8_GROUPED(packing p) {
    move_words(p, 0, 0, PART, EACH_BYTE(stored_centre(128)));
    four_lanes fours[LANES / 4];
    UNROLLED for (size_t i = 0; i < LANES / 4; i++) {
        const float *first = p.scales + 4 * i * p.scales_stride;
        fours[i] =
            (four_lanes){bits_of(first[0]), bits_of(first[p.scales_stride]),
                         bits_of(first[2 * p.scales_stride]), bits_of(first[3 * p.scales_stride])};
    }
    put_word(p, PART, v_join(fours));
}

INLINE void decode_I8_GROUPED(packed_part p, decoded_part *w) {
    byte_codes(p, w);
    w->scale[0] = (vf)word_at(p, PART);
}

#endif
