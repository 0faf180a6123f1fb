/* Q4_K, Q5_K and Q6_K: 256 weights, with a small whole-number scale for each part. */
#ifndef SWIGLU_KERNELS_DECODERS_K_QUANTS_H
#define SWIGLU_KERNELS_DECODERS_K_QUANTS_H

#include "kernels/decoders/strip.h"

/* Packed Q4_K and Q5_K: d, dmin, then the 6-bit scales and minimums widened to a byte each, then
 * the codes as in the file. */
enum { K_SCALES = 4, K_MINIMUMS = 12, K_CODES = 20, K_SOURCE_CODES = 16 };

INLINE void pack_q4_k(swiglu_type type, packing p) {
    vu head[4];
    v_load_columns(p.from, p.stride, 4, head);
    put_halves(p, 0, head[0]);
    put_word(p, K_SCALES, head[1] & 0x3F3F3F3F);
    put_word(p, K_SCALES + 4, low_nibbles(head[3]) | (head[1] >> 2 & 0x30303030));
    put_word(p, K_MINIMUMS, head[2] & 0x3F3F3F3F);
    put_word(p, K_MINIMUMS + 4, low_nibbles(head[3] >> 4) | (head[2] >> 2 & 0x30303030));
    move_words(p, K_SOURCE_CODES, K_CODES, format_of(type).block_bytes - K_SOURCE_CODES, 0);
}

INLINE vu q4_k_codes(swiglu_type type, packed_rows p, unsigned quad) {
    const size_t fifth_bits = K_CODES + 4 * (size_t)quad;
    const size_t nibbles = fifth_bits + (type == SWIGLU_Q5_K ? 32 : 0) + 32 * (size_t)(p.part / 2);
    const vu codes = low_nibbles(v_shift_right(word_at(p, nibbles), p.part % 2 * 4));
    if (type == SWIGLU_Q4_K) return codes;
    return codes | (v_shift_right(word_at(p, fifth_bits), p.part) << 4 & 0x10101010);
}

INLINE vf byte_of_part(packed_rows p, size_t offset) {
    return v_to_float(
        (vi)(v_shift_right(word_at(p, offset + (p.part & 4)), p.part % 4 * 8) & 0xFF));
}

INLINE block_scales q4_k_scales(packed_rows p) {
    return (block_scales){.scale = {f16_at(p, 0) * byte_of_part(p, K_SCALES)},
                          .minimum = -f16_at(p, 2) * byte_of_part(p, K_MINIMUMS)};
}

/* Packed Q6_K keeps the file's order: low bits, high bits, scales, d. */
enum { Q6_HIGH_BITS = 128, Q6_SCALES = 192, Q6_D = 208 };

INLINE void pack_q6_k(packing p) {
    move_words(p, 0, 0, Q6_D, 0);
    put_half(p, Q6_D, source_word(p, Q6_D - 14, 3) >> 16);
}

INLINE vu q6_k_codes(packed_rows p, unsigned quad) {
    const size_t half = p.part / 4;
    const unsigned k = p.part % 4;
    const vu low =
        v_shift_right(word_at(p, 64 * half + 32 * (size_t)(k % 2) + 4 * (size_t)quad), k / 2 * 4);
    const vu high = v_shift_right(word_at(p, Q6_HIGH_BITS + 32 * half + 4 * (size_t)quad), 2 * k);
    return low_nibbles(low) | (high << 4 & 0x30303030);
}

INLINE block_scales q6_k_scales(packed_rows p) {
    const vf d = f16_at(p, Q6_D);
    const vu pair =
        v_shift_right(word_at(p, Q6_SCALES + 4 * (size_t)(p.part / 2)), p.part % 2 * 16);
    return (block_scales){
        .scale = {d * v_to_float((vi)(pair << 24) >> 24), d * v_to_float((vi)(pair << 16) >> 24)}};
}

#endif
