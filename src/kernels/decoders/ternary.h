/* The ternary and binary types. Packed: the one f16 scale, which is first in a long block and last
 * in a short one, and the codes. */
#ifndef SWIGLU_KERNELS_DECODERS_TERNARY_H
#define SWIGLU_KERNELS_DECODERS_TERNARY_H

#include "kernels/decoders/k_quants.h"

/* A byte is a fraction of 256 with five digits in base 3. Packing flips its top bit, since x86
 * compares only signed bytes. A product with an odd number keeps that bit flipped. */
INLINE void pack_TQ1_0(packing p) {
    move_words(p, 0, 2, 48, EACH_BYTE(128));
    put_word(p, 50, source_word(p, 36, 3) ^ EACH_BYTE(128));
    put_short(p, 0, source_word(p, 38, 3) >> 16);
}

INLINE vu ternary_digit(vu bytes, unsigned place) {
    UNROLLED for (; place >= 2; place -= 2) {
        bytes = v_add_bytes(bytes, bit_field(bytes, 0, 5, 3));
    }
    if (place) bytes = v_add_bytes(bytes, v_add_bytes(bytes, bytes));
    return (vu)(-((vb)bytes > 85 - 128) - ((vb)bytes > 170 - 128));
}

/* The first 32 bytes hold 40 quads, the next 16 hold 20, and the last 4 hold 4. */
INLINE void decode_TQ1_0(packed_part p, decoded_part *w) {
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        const unsigned at = p.phase * QUADS + quad;
        const size_t word = at < 40 ? quad : at < 60 ? 8 + at % 4 : 12;
        const unsigned place = at < 40 ? p.phase : at < 60 ? (at - 40) / 4 : at - 60;
        w->codes[quad] = ternary_digit(word_at(p, 2 + 4 * word), place);
    }
    w->scale[0] = f16_at(p, 0);
}

INLINE void pack_TQ2_0(packing p) {
    move_words(p, 0, 2, 64, 0);
    put_short(p, 0, source_word(p, 50, 3) >> 16);
}

INLINE void decode_TQ2_0(packed_part p, decoded_part *w) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = shared_field(p, 2, quad, 2, 0);
    }
    w->scale[0] = f16_at(p, 0);
}

INLINE void pack_narrow_fields(packing p, unsigned bits) {
    vu words[4];
    v_load_columns(p.from + 2, p.stride, 4, words);
    UNROLLED for (size_t i = 0; i < 4; i++) {
        put_word(p, 4 * i, bits == 1 ? bits_by_quad(words[i]) : pairs_by_quad(words[i]));
    }
    put_short(p, 16, source_word(p, 0, 0));
}

INLINE void pack_Q1_0(packing p) { pack_narrow_fields(p, 1); }

/* The codes are 0 and 2. */
INLINE void decode_Q1_0(packed_part p, decoded_part *w) {
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = bit_field(word_at(p, 4 * p.part), quad, 1, 1);
    }
    w->scale[0] = f16_at(p, 16);
}

INLINE void pack_Q2_0(packing p) { pack_narrow_fields(p, 2); }

INLINE void decode_Q2_0(packed_part p, decoded_part *w) {
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = bit_field(word_at(p, 8 * p.part + (quad & 4)), quad % 4 * 2, 2, 0);
    }
    w->scale[0] = f16_at(p, 16);
}

#endif
