/* The K types: 256 weights with one f16 scale, which a small whole factor multiplies for each 16
 * or 32 of them. Packed: the f16 scales, the factors, and then the codes' words as in the file.
 * Where a part needs two fields that are both new, their words take turns. */
#ifndef SWIGLU_KERNELS_DECODERS_K_QUANTS_H
#define SWIGLU_KERNELS_DECODERS_K_QUANTS_H

#include "kernels/decoders/strip.h"

/* `bits` bits of a quad's codes. From `offset` on, each 32 bytes hold such a
 * field for 8 / bits parts. */
INLINE vu shared_field(packed_part p, size_t offset, size_t quad, unsigned bits) {
    const unsigned sharers = 8 / bits;
    return bit_field(word_at(p, offset + 32 * (p.part / sharers) + 4 * quad),
                     p.phase % sharers * bits, bits, 0);
}

/* For Q3_K and Q5_K. The one high bit of all parts takes turns with the first 32 bytes of low
 * bits, and the other low bits follow. */
INLINE void codes_with_a_high_bit(packed_part p, size_t offset, unsigned bits, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu low = p.phase < 8 / bits
                           ? bit_field(word_at(p, offset + 8 * quad), p.phase * bits, bits, 0)
                           : shared_field(p, offset + 32, quad, bits);
        w->codes[quad] = low | bit_field(word_at(p, offset + 8 * quad + 4), p.phase, 1, bits);
    }
}

INLINE void half_scales(packed_part p, decoded_part *w) {
    UNROLLED for (size_t half = 0; half < 2; half++) {
        w->scale[half] = f16_at(p, 0) * signed_byte_at(p, 2, 2 * p.part + half);
    }
}

INLINE void pack_Q2_K(packing p) {
    put_shorts(p, 0, source_word(p, 68, 3));
    move_words(p, 0, 4, 80, 0);
}

/* A factor's low nibble is the scale's, and its high one the minimum's. */
INLINE void decode_Q2_K(packed_part p, decoded_part *w) {
    UNROLLED for (size_t half = 0; half < 2; half++) {
        const vu factors = byte_at(p, 4, 2 * p.part + half);
        w->scale[half] = f16_at(p, 0) * v_to_float((vi)(factors >> 24 & 15));
        w->minimum[half] = -f16_at(p, 2) * v_to_float((vi)(factors >> 28));
    }
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 20, quad, 2);
    }
}

/* The 6-bit factors become signed bytes. */
INLINE void pack_Q3_K(packing p) {
    vu tail[4];
    v_load_columns(p.from + 92, p.stride, 4, tail);
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        const vu factors =
            bit_field(tail[1 + i % 2], i / 2 * 4, 4, 0) | bit_field(tail[3], 2 * i, 2, 4);
        put_word(p, 2 + 4 * i, v_subtract_bytes(factors, 32));
    }
    put_short(p, 0, source_word(p, 94, 3) >> 16);
    move_in_turns(p, 32, 0, 18);
    move_words(p, 64, 82, 32, 0);
}

INLINE void decode_Q3_K(packed_part p, decoded_part *w) {
    half_scales(p, w);
    codes_with_a_high_bit(p, 18, 2, w);
}

/* The 6-bit factors of the eight scales and the eight minimums become bytes. */
INLINE void pack_scales_and_minimums(packing p) {
    vu head[4];
    v_load_columns(p.from, p.stride, 4, head);
    put_shorts(p, 0, head[0]);
    UNROLLED for (unsigned i = 0; i < 2; i++) {
        put_word(p, 4 + 8 * i, head[1 + i] & EACH_BYTE(63));
        put_word(p, 8 + 8 * i, bit_field(head[3], 4 * i, 4, 0) | bit_field(head[1 + i], 6, 2, 4));
    }
}

INLINE void scale_and_minimum(packed_part p, decoded_part *w) {
    w->scale[0] = f16_at(p, 0) * signed_byte_at(p, 4, p.part);
    w->minimum[0] = -f16_at(p, 2) * signed_byte_at(p, 12, p.part);
}

INLINE void pack_Q4_K(packing p) {
    pack_scales_and_minimums(p);
    move_words(p, 16, 20, 128, 0);
}

INLINE void decode_Q4_K(packed_part p, decoded_part *w) {
    scale_and_minimum(p, w);
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 20, quad, 4);
    }
}

INLINE void pack_Q5_K(packing p) {
    pack_scales_and_minimums(p);
    move_in_turns(p, 48, 16, 20);
    move_words(p, 80, 84, 96, 0);
}

INLINE void decode_Q5_K(packed_part p, decoded_part *w) {
    scale_and_minimum(p, w);
    codes_with_a_high_bit(p, 20, 4, w);
}

INLINE void pack_Q6_K(packing p) {
    ROLLED for (size_t i = 0; i < 2; i++) {
        move_in_turns(p, 64 * i, 128 + 32 * i, 18 + 96 * i);
        move_words(p, 64 * i + 32, 82 + 96 * i, 32, 0);
    }
    move_words(p, 192, 2, 16, 0);
    put_short(p, 0, source_word(p, 194, 3) >> 16);
}

/* Each four parts have 96 bytes, in which the two nibbles of a byte are two parts apart. */
INLINE void decode_Q6_K(packed_part p, decoded_part *w) {
    half_scales(p, w);
    const size_t offset = 18 + 96 * (p.part / 4);
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu low = word_at(p, offset + (p.phase % 2 ? 64 + 4 * quad : 8 * quad));
        w->codes[quad] = bit_field(low, p.phase / 2 * 4, 4, 0) |
                         bit_field(word_at(p, offset + 8 * quad + 4), 2 * p.phase, 2, 4);
    }
}

#endif
