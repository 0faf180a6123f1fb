/* The K types: 256 weights with one f16 scale, which a small whole factor multiplies for each 16
 * or 32 of them. Packed: the codes as in the file, then the factors, then the f16 scales. */
#ifndef SWIGLU_KERNELS_DECODERS_K_QUANTS_H
#define SWIGLU_KERNELS_DECODERS_K_QUANTS_H

#include "kernels/decoders/strip.h"

/* `bits` bits of a quad's codes, moved to bit `to`. From `offset` on, each 32 bytes hold such a
 * field for 8 / bits parts. */
INLINE vu shared_field(packed_part p, size_t offset, size_t quad, unsigned bits, unsigned to) {
    const unsigned sharers = 8 / bits;
    return bit_field(word_at(p, offset + 32 * (p.part / sharers) + 4 * quad),
                     p.phase % sharers * bits, bits, to);
}

INLINE void half_scales(packed_part p, size_t factors, decoded_part *w) {
    UNROLLED for (size_t half = 0; half < 2; half++) {
        w->scale[half] = f16_at(p, factors + 16) * signed_byte_at(p, factors, 2 * p.part + half);
    }
}

INLINE void pack_Q2_K(packing p) {
    move_words(p, 16, 0, 64, 0);
    move_words(p, 0, 64, 16, 0);
    put_shorts(p, 80, source_word(p, 68, 3));
}

/* A factor's low nibble is the scale's, and its high one the minimum's. */
INLINE void decode_Q2_K(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 0, quad, 2, 0);
    }
    UNROLLED for (size_t half = 0; half < 2; half++) {
        const vu factors = byte_at(p, 64, 2 * p.part + half);
        w->scale[half] = f16_at(p, 80) * v_to_float((vi)(factors >> 24 & 15));
        w->minimum[half] = -f16_at(p, 82) * v_to_float((vi)(factors >> 28));
    }
}

/* The 6-bit factors become signed bytes. */
INLINE void pack_Q3_K(packing p) {
    vu tail[4];
    v_load_columns(p.from + 92, p.stride, 4, tail);
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        const vu factors =
            bit_field(tail[1 + i % 2], i / 2 * 4, 4, 0) | bit_field(tail[3], 2 * i, 2, 4);
        put_word(p, 96 + 4 * i, v_subtract_bytes(factors, 32));
    }
    put_short(p, 112, source_word(p, 94, 3) >> 16);
    move_words(p, 0, 0, 96, 0);
}

INLINE void decode_Q3_K(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 32, quad, 2, 0) | shared_field(p, 0, quad, 1, 2);
    }
    half_scales(p, 96, w);
}

/* The 6-bit factors of the eight scales and the eight minimums become bytes. */
INLINE void pack_with_minimums(packing p, size_t code_bytes) {
    vu head[4];
    v_load_columns(p.from, p.stride, 4, head);
    UNROLLED for (unsigned i = 0; i < 2; i++) {
        put_word(p, code_bytes + 8 * i, head[1 + i] & EACH_BYTE(63));
        put_word(p, code_bytes + 8 * i + 4,
                 bit_field(head[3], 4 * i, 4, 0) | bit_field(head[1 + i], 6, 2, 4));
    }
    put_shorts(p, code_bytes + 16, head[0]);
    move_words(p, 16, 0, code_bytes, 0);
}

INLINE void scale_and_minimum(packed_part p, size_t factors, decoded_part *w) {
    w->scale[0] = f16_at(p, factors + 16) * signed_byte_at(p, factors, p.part);
    w->minimum[0] = -f16_at(p, factors + 18) * signed_byte_at(p, factors + 8, p.part);
}

INLINE void pack_Q4_K(packing p) { pack_with_minimums(p, 128); }

INLINE void decode_Q4_K(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 0, quad, 4, 0);
    }
    scale_and_minimum(p, 128, w);
}

INLINE void pack_Q5_K(packing p) { pack_with_minimums(p, 160); }

INLINE void decode_Q5_K(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 32, quad, 4, 0) | shared_field(p, 0, quad, 1, 4);
    }
    scale_and_minimum(p, 160, w);
}

INLINE void pack_Q6_K(packing p) {
    move_words(p, 0, 0, 208, 0);
    put_short(p, 208, source_word(p, 194, 3) >> 16);
}

/* Here the two nibbles of a byte are two parts apart. */
INLINE void decode_Q6_K(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu low = word_at(p, 64 * (p.part / 4) + 32 * (size_t)(p.phase % 2) + 4 * quad);
        w->codes[quad] = bit_field(low, p.phase / 2 * 4, 4, 0) | shared_field(p, 128, quad, 2, 4);
    }
    half_scales(p, 192, w);
}

#endif
