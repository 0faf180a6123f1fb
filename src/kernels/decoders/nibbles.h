/* The types in which a part has 16 bytes of nibbles to itself. Packed, those come first, as the
 * file has them; then the fifth bits, the scale and the minimum, where the type has them.
 * IQ4_XS has a long block, so its scales come first. */
#ifndef SWIGLU_KERNELS_DECODERS_NIBBLES_H
#define SWIGLU_KERNELS_DECODERS_NIBBLES_H

#include "kernels/decoders/strip.h"

/* A byte's high nibble is `apart` quads after its low one. */
INLINE void nibble_codes(packed_part p, size_t offset, size_t apart, decoded_part *w) {
    UNROLLED for (size_t i = 0; i < QUADS / 2; i++) {
        const size_t quad = i / apart * 2 * apart + i % apart;
        const vu word = word_at(p, offset + 16 * p.part + 4 * i);
        w->codes[quad] = low_nibbles(word);
        w->codes[quad + apart] = low_nibbles(word >> 4);
    }
}

INLINE void five_bit_codes(packed_part p, decoded_part *w) {
    nibble_codes(p, 0, 4, w);
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        w->codes[quad] |= bit_field(word_at(p, 16), quad, 1, 4);
    }
}

INLINE void pack_Q4_0(packing p) { pack_with_scale_last(p, 16, 0); }

INLINE void decode_Q4_0(packed_part p, decoded_part *w) {
    nibble_codes(p, 0, 4, w);
    w->scale[0] = f16_at(p, 16);
}

INLINE void pack_IQ4_NL(packing p) { pack_Q4_0(p); }
INLINE void decode_IQ4_NL(packed_part p, decoded_part *w) { decode_Q4_0(p, w); }

INLINE void pack_Q4_1(packing p) {
    move_words(p, 4, 0, 16, 0);
    put_shorts(p, 16, source_word(p, 0, 0));
}

INLINE void decode_Q4_1(packed_part p, decoded_part *w) {
    decode_Q4_0(p, w);
    w->minimum[0] = f16_at(p, 18);
}

INLINE void pack_Q5_0(packing p) {
    const vu first = source_word(p, 0, 0), second = source_word(p, 0, 1);
    put_word(p, 16, bits_by_quad(first >> 16 | second << 16));
    put_short(p, 20, first);
    move_words(p, 6, 0, 16, 0);
}

INLINE void decode_Q5_0(packed_part p, decoded_part *w) {
    five_bit_codes(p, w);
    w->scale[0] = f16_at(p, 20);
}

INLINE void pack_Q5_1(packing p) {
    const vu first = source_word(p, 0, 0), second = source_word(p, 0, 1);
    put_word(p, 16, bits_by_quad(second));
    put_shorts(p, 20, first);
    move_words(p, 8, 0, 16, 0);
}

INLINE void decode_Q5_1(packed_part p, decoded_part *w) {
    decode_Q5_0(p, w);
    w->minimum[0] = f16_at(p, 22);
}

/* Each part's 6-bit factor of the scale becomes a signed byte: the even parts', then the odd. */
INLINE void pack_IQ4_XS(packing p) {
    const vu first = source_word(p, 0, 0), low = source_word(p, 0, 1);
    vu high = first >> 16;
    high = (high | high << 8) & 0x00FF00FF;
    high |= high << 4;
    UNROLLED for (unsigned odd = 0; odd < 2; odd++) {
        const vu factors = bit_field(low, 4 * odd, 4, 0) | bit_field(high, 2 * odd, 2, 4);
        put_word(p, 2 + 4 * odd, v_subtract_bytes(factors, 32));
    }
    put_short(p, 0, first);
    move_words(p, 8, 10, 128, 0);
}

INLINE void decode_IQ4_XS(packed_part p, decoded_part *w) {
    w->scale[0] = f16_at(p, 0) * signed_byte_at(p, 2 + p.part % 2 * 4, p.part / 2);
    nibble_codes(p, 10, 4, w);
}

INLINE void pack_MXFP4(packing p) {
    move_words(p, 1, 0, 16, 0);
    v_store_u8(plane_to_fill(p, 16, 1), source_word(p, 0, 0));
}

/* The scale is 2^(e - 128), which is subnormal for e < 2. */
INLINE void decode_MXFP4(packed_part p, decoded_part *w) {
    nibble_codes(p, 0, 4, w);
    const vu e = v_load_u8(plane(p, 16, 1));
    const vu normal = (vu)((vi)e > 1);
    w->scale[0] = (vf)(((e - 1) << 23 & normal) | ((e + 1) << 21 & ~normal));
}

/* The four FP8 scales become f16s, which is exact but for a factor of 256. 0x7F stands for 0. */
INLINE void pack_NVFP4(packing p) {
    vu scales = source_word(p, 0, 0);
    scales &= ~(vu)((vb)scales == 0x7F);
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        put_short(p, 32 + 2 * i, (scales >> 8 * i & 0x7F) << 7);
    }
    move_words(p, 4, 0, 32, 0);
}

INLINE void decode_NVFP4(packed_part p, decoded_part *w) {
    nibble_codes(p, 0, 2, w);
    UNROLLED for (size_t half = 0; half < 2; half++) {
        w->scale[half] = f16_at(p, 32 + 4 * p.part + 2 * half) * 128; /* the codes are doubled */
    }
}

#endif
