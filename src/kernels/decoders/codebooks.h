/* The codebook types. An index picks the levels of 8 or 4 weights, and the signs come apart.
 * Packed: the file's bytes, with the f16 scale last. Looking the entries up at packing would grow
 * every one of these types by more than 12%. */
#ifndef SWIGLU_KERNELS_DECODERS_CODEBOOKS_H
#define SWIGLU_KERNELS_DECODERS_CODEBOOKS_H

#include "formats/codebooks.h"
#include "kernels/decoders/strip.h"

/* The entries for the four index bytes at `offset`. */
INLINE void entries_at(const uint32_t *book, packed_part p, size_t offset, vu entries[4]) {
    UNROLLED for (size_t i = 0; i < 4; i++) {
        entries[i] = v_gather(book, plane(p, offset, 4) + i, 1, 0xFF);
    }
}

/* The same for longer indices. `high` has no more than 16 bits, and holds the `bits` further bits
 * of each index, `apart` bits from one to the next. */
INLINE void long_entries_at(const uint32_t *book, packed_part p, size_t offset, vu high,
                            unsigned bits, unsigned apart, vu entries[4]) {
    const uint32_t mask = ((1U << bits) - 1) * 0x01000100;
    vu pairs[2];
    high |= high << (16 - 2 * apart);
    UNROLLED for (unsigned odd = 0; odd < 2; odd++) {
        pairs[odd] =
            (word_at(p, offset) >> 8 * odd & 0x00FF00FF) | (high << (8 - odd * apart) & mask);
    }
    __asm__("" : "+m"(pairs)); /* a load gets an index faster than an extraction does */
    UNROLLED for (size_t i = 0; i < 4; i++) {
        entries[i] = v_gather(book, (const uint8_t *)&pairs[i % 2] + i / 2 * 2, 2, 0xFFFF);
    }
}

/* Two entries of four weights become one of eight. */
INLINE void join_entries(const vu quads[QUADS], vu entries[4]) {
    UNROLLED for (size_t i = 0; i < 4; i++) { entries[i] = quads[2 * i] | quads[2 * i + 1] << 4; }
}

INLINE void split_entry(vu entry, size_t i, decoded_part *w) {
    w->codes[2 * i] = low_nibbles(entry);
    w->codes[2 * i + 1] = low_nibbles(entry >> 4);
}

/* Each byte of `signs` has the signs of one entry. A nibble keeps its own bit of them, and a sum
 * carries that bit to the nibble's top. */
INLINE void add_signs(const vu entries[4], vu signs, decoded_part *w) {
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        const vu own = v_repeat_byte(signs, i) & 0x88442211;
        split_entry(entries[i] | ((own + 0x00446677) & 0x88888888), i, w);
    }
}

/* In the XXS types each part has a word of four times seven signs, with its factor on top. Packing
 * completes the signs, and gathers the factors in a word after the block's `bytes` others. */
INLINE void pack_xxs(packing p, size_t bytes, size_t first_signs, size_t apart) {
    move_words(p, 2, 0, bytes, 0);
    vu factors = {0};
    ROLLED for (size_t part = 0; part < 8; part++) {
        uint8_t *signs = plane_to_fill(p, first_signs + part * apart, 4);
        const vu word = v_load_bits(signs);
        const vu shorts = (word & 0x3FFF) | (word << 2 & 0x3FFF0000);
        v_store_bits(signs, with_eighth_signs(shorts + (shorts & 0x3F803F80)));
        factors = factors >> 4 | (word & 0xF0000000);
    }
    put_word(p, bytes, factors);
    put_short(p, bytes + 4, source_word(p, 0, 0));
}

/* d (2 factor + 1), for a factor in the low `bits` bits. */
INLINE vf odd_multiple(vf d, vu factor, unsigned bits) {
    return d * v_to_float((vi)((factor + factor + 1) & ((2U << bits) - 1)));
}

/* The same for the two nibbles of the top byte. */
INLINE void nibble_scales(vf d, vu top, decoded_part *w) {
    w->scale[0] = d * v_to_float((vi)((top >> 23 & 30) | 1));
    w->scale[1] = d * v_to_float((vi)(top >> 27 | 1));
}

/* From a word of the parts' factors at `offset`, and the scale after it. */
INLINE vf scale_of_part(packed_part p, size_t offset, float unit) {
    return odd_multiple(f16_at(p, offset + 4) * unit, v_shift_right(word_at(p, offset), 4 * p.part),
                        4);
}

/* A row's index-th 16 bits in the 4-byte planes from `offset` on. */
INLINE vu short_at(packed_part p, size_t offset, size_t index) {
    return byte_at(p, offset, 2 * index + 1) >> 16;
}

INLINE void pack_IQ1_S(packing p) { pack_with_scale_last(p, 48, 0); }

/* A part has 16 more bits: three for each index, three for the factor, and the shift's sign. */
INLINE void decode_IQ1_S(packed_part p, decoded_part *w) {
    const vu more = short_at(p, 32, p.part);
    const vu signs = (vu)((vi)more > 0x7FFF) & 0x88888888;
    vu entries[4];
    long_entries_at(swiglu_iq1_s_book, p, 4 * p.part, more, 3, 3, entries);
    UNROLLED for (size_t i = 0; i < 4; i++) { split_entry(entries[i] | signs, i, w); }
    w->scale[0] = odd_multiple(f16_at(p, 48) * 0.125F, more >> 12, 3);
}

/* The file spreads the scale over the top nibbles of the factors' four 16-bit fields. */
INLINE void pack_IQ1_M(packing p) {
    const vu first = source_word(p, 40, 2), second = source_word(p, 40, 3);
    const vu nibbles = (first >> 12 & 0x000F000F) | (second >> 4 & 0x0F000F00);
    put_word(p, 48, first);
    put_word(p, 52, second);
    put_short(p, 56, nibbles | nibbles >> 12);
    move_words(p, 0, 0, 48, 0);
}

/* Each index has a nibble more: three bits of its own, and the shift's sign. */
INLINE void decode_IQ1_M(packed_part p, decoded_part *w) {
    const vu more = short_at(p, 32, p.part);
    vu entries[4];
    long_entries_at(swiglu_iq1_s_book, p, 4 * p.part, more, 3, 4, entries);
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        const vu signs = (vu)((vi)(more << (28 - 4 * i)) >> 31) & 0x88888888;
        split_entry(entries[i] | signs, i, w);
    }
    const vu factors = v_shift_right(short_at(p, 48, p.part / 2), p.part % 2 * 6);
    UNROLLED for (unsigned half = 0; half < 2; half++) {
        w->scale[half] = odd_multiple(f16_at(p, 56) * 0.125F, factors >> 3 * half, 3);
    }
}

#ifndef HAS_VBMI

/* A part is a word of indices, and a word of signs. */
INLINE void codes_IQ2_XXS(packed_part p, decoded_part *w) {
    vu entries[4];
    entries_at(swiglu_iq2_xxs_book, p, 8 * p.part, entries);
    add_signs(entries, word_at(p, 8 * p.part + 4), w);
}

/* Each 16 bits are an index of nine and seven signs. */
INLINE void codes_IQ2_XS(packed_part p, decoded_part *w) {
    vu entries[4], signs[2];
    UNROLLED for (size_t half = 0; half < 2; half++) {
        const vu word = word_at(p, 8 * p.part + 4 * half);
        UNROLLED for (size_t i = 0; i < 2; i++) {
            entries[2 * half + i] =
                v_gather(swiglu_iq2_xs_book, plane(p, 8 * p.part + 4 * half, 4) + 2 * i, 2, 511);
        }
        signs[half] = (word >> 9 & 0x7F) | (word >> 17 & 0x7F00);
    }
    add_signs(entries, with_eighth_signs(signs[0] | signs[1] << 16), w);
}

/* Indices, signs, and two more bits of each index. */
INLINE void codes_IQ2_S(packed_part p, decoded_part *w) {
    vu entries[4];
    const vu high = byte_at(p, 64, p.part);
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        vu words[2];
        v_gather_pairs(swiglu_iq2_s_book, plane(p, 4 * p.part, 4) + i, words);
        const vu takes_second = (vu)((vi)(high << (6 - 2 * i)) < 0);
        const vu word = (words[0] & ~takes_second) | (words[1] & takes_second);
        entries[i] = word >> (high >> (23 + 2 * i) & 2) & 0x33333333;
    }
    add_signs(entries, word_at(p, 32 + 4 * p.part), w);
}

/* Indices, and then for each part a word of signs. */
INLINE void codes_IQ3_XXS(packed_part p, decoded_part *w) {
    vu quads[QUADS], entries[4];
    entries_at(swiglu_iq3_xxs_book, p, 8 * p.part, quads);
    entries_at(swiglu_iq3_xxs_book, p, 8 * p.part + 4, quads + 4);
    join_entries(quads, entries);
    add_signs(entries, word_at(p, 64 + 4 * p.part), w);
}

/* Indices, one more bit of each, and signs. */
INLINE void codes_IQ3_S(packed_part p, decoded_part *w) {
    const vu high = byte_at(p, 64, p.part);
    vu quads[QUADS], entries[4];
    UNROLLED for (unsigned i = 0; i < QUADS; i++) {
        const vu both =
            v_gather(swiglu_iq3_s_book, plane(p, 8 * p.part + i / 4 * 4, 4) + i % 4, 1, 0xFF);
        quads[i] = low_nibbles(both >> (high >> (22 + i) & 4));
    }
    join_entries(quads, entries);
    add_signs(entries, word_at(p, 72 + 4 * p.part), w);
}

#else
#include "kernels/decoders/codebooks_vbmi.h"
#endif

INLINE void pack_IQ2_XXS(packing p) { pack_xxs(p, 64, 4, 8); }

INLINE void decode_IQ2_XXS(packed_part p, decoded_part *w) {
    codes_IQ2_XXS(p, w);
    w->scale[0] = scale_of_part(p, 64, 0.125F);
}

INLINE void pack_IQ2_XS(packing p) { pack_with_scale_last(p, 72, 0); }

INLINE void decode_IQ2_XS(packed_part p, decoded_part *w) {
    codes_IQ2_XS(p, w);
    nibble_scales(f16_at(p, 72) * 0.125F, byte_at(p, 64, p.part), w);
}

INLINE void pack_IQ2_S(packing p) { pack_with_scale_last(p, 80, 0); }

INLINE void decode_IQ2_S(packed_part p, decoded_part *w) {
    codes_IQ2_S(p, w);
    nibble_scales(f16_at(p, 80) * 0.125F, byte_at(p, 72, p.part), w);
}

INLINE void pack_IQ3_XXS(packing p) { pack_xxs(p, 96, 64, 4); }

INLINE void decode_IQ3_XXS(packed_part p, decoded_part *w) {
    codes_IQ3_XXS(p, w);
    w->scale[0] = scale_of_part(p, 96, 0.25F);
}

INLINE void pack_IQ3_S(packing p) { pack_with_scale_last(p, 108, 0); }

INLINE void decode_IQ3_S(packed_part p, decoded_part *w) {
    codes_IQ3_S(p, w);
    w->scale[0] = scale_of_part(p, 104, 1);
}

#endif
