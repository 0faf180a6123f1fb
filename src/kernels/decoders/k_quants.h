/* The K types: 256 weights with an f16 scale, and in some an f16 minimum, which small whole factors
 * multiply for each 16 or 32 of them. A type's period is the parts that share a byte of low bits.
 * Packed: the f16 scales, the factors, and then the codes' words. Fields that
 * the file spreads over the whole block are gathered by part, so that memory is read evenly. */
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

/* VNNI takes any byte as a code. So in a type with no centre, a field need not be shifted down: the
 * scale is divided instead, which is exact. Such codes pass the type's reach, which VNNI does not
 * use. */
INLINE unsigned place_of_codes(packed_part p, unsigned bits) {
    return DOT_IN_16_BITS || DOT_SIGNED ? 0 : p.phase * bits % 8;
}

INLINE float unit_of_codes(packed_part p, unsigned bits) {
    return 1.0F / (float)(1U << place_of_codes(p, bits));
}

INLINE void codes_in_place(packed_part p, size_t offset, unsigned bits, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, offset, quad, bits, place_of_codes(p, bits));
    }
}

/* A quad's field among the words that exchange_fields gave a part, moved to bit `to`. */
INLINE vu own_field(packed_part p, size_t offset, unsigned quad, unsigned bits, unsigned to) {
    return bit_field(word_at(p, offset + quad % bits * 4), quad / bits * bits, bits, to);
}

/* For Q3_K and Q5_K. The parts that share 32 bytes of low bits have a word of high bits each. The
 * first part's lies before those bytes, and the others' after them. */
INLINE size_t low_bits_at(size_t part, size_t sharers) {
    return 4 + part / sharers * (32 + 4 * sharers);
}

INLINE size_t high_bits_at(size_t part, size_t phase, size_t sharers) {
    return low_bits_at(part, sharers) - 4 + (phase ? 32 + 4 * phase : 0);
}

INLINE void pack_with_a_high_bit(packing p, size_t high, size_t low, unsigned bits, size_t to) {
    const size_t sharers = 8 / bits;
    vu words[8];
    v_load_columns(p.from + high, p.stride, 8, words);
    UNROLLED for (unsigned bits_apart = 4; bits_apart > 0; bits_apart /= 2) {
        exchange_fields(words, bits_apart);
    }
    UNROLLED for (size_t part = 0; part < 8; part++) {
        put_word(p, to + high_bits_at(part, part % sharers, sharers), words[part]);
    }
    ROLLED for (size_t i = 0; i < bits; i++) {
        move_words(p, low + 32 * i, to + low_bits_at(i * sharers, sharers), 32, 0);
    }
}

INLINE void codes_with_a_high_bit(packed_part p, size_t offset, unsigned bits, decoded_part *w) {
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        const vu high =
            own_field(p, offset + high_bits_at(p.part, p.phase, 8 / bits), quad, 1, bits);
        const vu low = word_at(p, offset + low_bits_at(p.part, 8 / bits) + 4 * (size_t)quad);
        w->codes[quad] = high | bit_field(low, p.phase * bits, bits, 0);
    }
}

INLINE void scales_of_halves(packed_part p, decoded_part *w) {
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
        w->scale[half] = f16_at(p, 0) * unit_of_codes(p, 2) * v_to_float((vi)(factors >> 24 & 15));
        w->minimum[half] = -f16_at(p, 2) * v_to_float((vi)(factors >> 28));
    }
    codes_in_place(p, 20, 2, w);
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
    pack_with_a_high_bit(p, 0, 32, 2, 18);
}

INLINE void decode_Q3_K(packed_part p, decoded_part *w) {
    scales_of_halves(p, w);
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

INLINE void scale_and_minimum(packed_part p, float unit, decoded_part *w) {
    w->scale[0] = f16_at(p, 0) * unit * signed_byte_at(p, 4, p.part);
    w->minimum[0] = -f16_at(p, 2) * signed_byte_at(p, 12, p.part);
}

INLINE void pack_Q4_K(packing p) {
    pack_scales_and_minimums(p);
    move_words(p, 16, 20, 128, 0);
}

INLINE void decode_Q4_K(packed_part p, decoded_part *w) {
    scale_and_minimum(p, unit_of_codes(p, 4), w);
    codes_in_place(p, 20, 4, w);
}

INLINE void pack_Q5_K(packing p) {
    pack_scales_and_minimums(p);
    pack_with_a_high_bit(p, 16, 48, 4, 20);
}

INLINE void decode_Q5_K(packed_part p, decoded_part *w) {
    scale_and_minimum(p, 1, w);
    codes_with_a_high_bit(p, 20, 4, w);
}

/* Each part gets two words of high bits, and then four of nibbles. The file has four times 32 bytes
 * of nibbles, in which those of a byte are two parts apart, and then twice 32 of high bits. */
INLINE void pack_Q6_K(packing p) {
    ROLLED for (size_t i = 0; i < 6; i++) {
        const size_t first_part = i < 4 ? i / 2 * 4 + i % 2 : (i - 4) * 4;
        packing parts = p;
        parts.block += first_part * 24 * STRIP;
        vu words[8];
        v_load_columns(p.from + 32 * i, p.stride, 8, words);
        exchange_fields(words, 4);
        if (i < 4) {
            UNROLLED for (size_t w = 0; w < 8; w++) {
                put_word(parts, 26 + w / 4 * 48 + w % 4 * 4, words[w]);
            }
        } else {
            exchange_fields(words, 2);
            UNROLLED for (size_t w = 0; w < 8; w++) {
                put_word(parts, 18 + w / 2 * 24 + w % 2 * 4, words[w]);
            }
        }
    }
    move_words(p, 192, 2, 16, 0);
    put_short(p, 0, source_word(p, 194, 3) >> 16);
}

INLINE void decode_Q6_K(packed_part p, decoded_part *w) {
    scales_of_halves(p, w);
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = own_field(p, 18 + 24 * p.part, quad, 2, 4);
    }
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        w->codes[quad] |= own_field(p, 26 + 24 * p.part, quad, 4, 0);
    }
}

#endif
