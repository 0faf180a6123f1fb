/* Q8_0 and grouped int8. Packed: 32 codes, each the weight + 128; then the scale. */
#ifndef SWIGLU_KERNELS_DECODERS_BYTES_H
#define SWIGLU_KERNELS_DECODERS_BYTES_H

#include "kernels/decoders/strip.h"

#define SIGN_BITS 0x80808080U

INLINE void pack_q8_0(packing p) {
    move_words(p, 2, 0, BLOCK, SIGN_BITS);
    put_half(p, BLOCK, source_word(p, 0, 0));
}

INLINE void pack_grouped(packing p, const float *scales, size_t scales_stride) {
    move_words(p, 0, 0, BLOCK, SIGN_BITS);
    for (size_t row = 0; row < LANES; row++)
        memcpy(target(p, BLOCK, 4) + row * 4, scales + row * scales_stride, 4);
}

INLINE vu byte_codes(packed_rows p, unsigned quad) { return word_at(p, 4 * (size_t)quad); }

INLINE block_scales byte_scales(swiglu_type type, packed_rows p) {
    return (block_scales){
        .scale = {type == SWIGLU_Q8_0 ? f16_at(p, BLOCK) : (vf)word_at(p, BLOCK)}};
}

#endif
