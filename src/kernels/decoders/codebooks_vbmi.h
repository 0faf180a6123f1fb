/* Decoding the smaller codebook types with AVX-512 VBMI, which looks up 64 bytes at once in a table
 * of 128. The codebook then lies in registers, as two planes of a byte for each entry. These read
 * the blocks that codebooks.h packs, and give whole codes, with no table left to apply. */
#ifndef SWIGLU_KERNELS_DECODERS_CODEBOOKS_VBMI_H
#define SWIGLU_KERNELS_DECODERS_CODEBOOKS_VBMI_H

#include "formats/codebooks.h"
#include "kernels/decoders/strip.h"

INLINE vu bytes_of_two(vu first, vu second, vu index) {
    return (vu)_mm512_permutex2var_epi8((__m512i)first, (__m512i)index, (__m512i)second);
}

INLINE __mmask64 bytes_with(vu bytes, uint32_t bits) {
    return _mm512_test_epi8_mask((__m512i)bytes, (__m512i)v_splat_bits(bits));
}

/* Byte j of each lane becomes that lane's eight bits from bit first + j * apart on. Those that lie
 * outside the lane are garbage. */
INLINE vu spread_bits(vu x, int first, unsigned apart) {
    const vu starts = (v_lane_numbers() % 2 * 32 + 64 + (uint32_t)first) * EACH_BYTE(1);
    return (vu)_mm512_multishift_epi64_epi8((__m512i)(starts + apart * 0x03020100), (__m512i)x);
}

/* 64 indices: their low bytes, and a mask for each further bit. */
typedef struct byte_indices {
    vu low;
    __mmask64 high[2];
} byte_indices;

/* Looks in each 128 entries, and then halves the candidates by each bit above the seventh. */
INLINE vu plane_bytes(const uint8_t *plane, size_t entries, byte_indices index) {
    const __mmask64 bits[3] = {_mm512_movepi8_mask((__m512i)index.low), index.high[0],
                               index.high[1]};
    vu found[8];
    UNROLLED for (size_t i = 0; i < entries / 128; i++) {
        found[i] = bytes_of_two(v_load_bits(plane + 128 * i), v_load_bits(plane + 128 * i + 64),
                                index.low);
    }
    UNROLLED for (size_t bit = 0; bit < 3; bit++) {
        UNROLLED for (size_t i = 0; i < entries / 256 >> bit; i++) {
            found[i] = (vu)_mm512_mask_blend_epi8(bits[bit], (__m512i)found[2 * i],
                                                  (__m512i)found[2 * i + 1]);
        }
    }
    return found[0];
}

/* `levels` has a quad's level from bit 2 of each byte on, and `signs` has a bit for each weight of
 * the part. One spreading of the signs serves two quads, in bit 1 and in bit 5. The last lookup has
 * 64 entries, so it ignores whatever the other bits hold. */
INLINE vu signed_codes(const format *f, vu levels, unsigned level_bits, vu signs, unsigned quad) {
    enum { FIRST_WHERE_THIRD_ELSE_SECOND = 0xE4 };
    const uint32_t level_mask = EACH_BYTE((1U << level_bits) - 1);
    const vu places = v_lane_numbers() * EACH_BYTE(4) + 0x03020100;
    const vu table =
        v_lookup(v_load_table(f->table),
                 (places >> 2 & level_mask) | bit_field(places, quad % 2 * 4 + 1, 1, 3));
    const __m512i index = _mm512_ternarylogic_epi32(
        (__m512i)levels, (__m512i)spread_bits(signs, (int)(quad / 2 * 8) - 1, 1),
        (__m512i)v_splat_bits(level_mask << 2), FIRST_WHERE_THIRD_ELSE_SECOND);
    return (vu)_mm512_permutexvar_epi8(index, (__m512i)table);
}

/* An entry has eight levels of two bits, and each plane has a quad of them. */
INLINE void iq2_codes_at(const format *f, const uint8_t *planes, size_t entries, byte_indices index,
                         vu signs, decoded_part *w) {
    const vu found[2] = {plane_bytes(planes, entries, index),
                         plane_bytes(planes + entries, entries, index)};
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        const vu levels = spread_bits(found[quad % 2], (int)(quad / 2 * 8) - 2, 2);
        w->codes[quad] = signed_codes(f, levels, 2, signs, quad);
    }
}

/* An entry is a quad of levels in a nibble each, and each plane has two. This gives one half. */
INLINE void iq3_codes_at(const format *f, const uint8_t *planes, size_t entries, byte_indices index,
                         vu signs, unsigned half, decoded_part *w) {
    const vu low = plane_bytes(planes, entries, index);
    const vu high = plane_bytes(planes + entries, entries, index);
    const vu found[2] = {(low & 0x00FF00FF) | (high << 8 & 0xFF00FF00),
                         (low >> 8 & 0x00FF00FF) | (high & 0xFF00FF00)};
    UNROLLED for (unsigned i = 0; i < 4; i++) {
        const vu levels = spread_bits(found[i % 2], (int)(i / 2 * 16) - 2, 4);
        w->codes[4 * half + i] = signed_codes(f, levels, 3, signs, 4 * half + i);
    }
}

INLINE void codes_IQ2_XXS(packed_part p, decoded_part *w) {
    iq2_codes_at(&format_IQ2_XXS, swiglu_iq2_xxs_planes, 256,
                 (byte_indices){.low = word_at(p, 8 * p.part)}, word_at(p, 8 * p.part + 4), w);
}

INLINE void codes_IQ2_XS(packed_part p, decoded_part *w) {
    const vu first = word_at(p, 8 * p.part), second = word_at(p, 8 * p.part + 4);
    const vu even_bytes = v_lane_numbers() * EACH_BYTE(4) + 0x42400200;
    const vu high = bytes_of_two(first, second, even_bytes + EACH_BYTE(1));
    const byte_indices index = {bytes_of_two(first, second, even_bytes),
                                {bytes_with(high, EACH_BYTE(1))}};
    const vu sevens = v_lane_numbers() * EACH_BYTE(4) + 0x03020100;
    const vu signs = bytes_of_two(with_eighth_signs(sevens),
                                  with_eighth_signs(sevens + EACH_BYTE(64)), high >> 1);
    iq2_codes_at(&format_IQ2_XS, swiglu_iq2_xs_planes, 512, index, signs, w);
}

INLINE void codes_IQ2_S(packed_part p, decoded_part *w) {
    const vu high = v_repeat_byte(byte_at(p, 64, p.part), 3);
    const byte_indices index = {word_at(p, 4 * p.part),
                                {bytes_with(high, 0x40100401), bytes_with(high, 0x80200802)}};
    iq2_codes_at(&format_IQ2_S, swiglu_iq2_s_planes, 1024, index, word_at(p, 32 + 4 * p.part), w);
}

INLINE void codes_IQ3_XXS(packed_part p, decoded_part *w) {
    UNROLLED for (unsigned half = 0; half < 2; half++) {
        iq3_codes_at(&format_IQ3_XXS, swiglu_iq3_xxs_planes, 256,
                     (byte_indices){.low = word_at(p, 8 * p.part + 4 * (size_t)half)},
                     word_at(p, 64 + 4 * p.part), half, w);
    }
}

INLINE void codes_IQ3_S(packed_part p, decoded_part *w) {
    const vu high = v_repeat_byte(byte_at(p, 64, p.part), 3);
    UNROLLED for (unsigned half = 0; half < 2; half++) {
        const byte_indices index = {word_at(p, 8 * p.part + 4 * (size_t)half),
                                    {bytes_with(high, 0x08040201U << 4 * half)}};
        iq3_codes_at(&format_IQ3_S, swiglu_iq3_s_planes, 512, index, word_at(p, 72 + 4 * p.part),
                     half, w);
    }
}

#endif
