/* Q4_0, Q4_1, Q5_0, Q5_1 and MXFP4. Packed: the 16 bytes of nibbles as in the file; the fifth
 * bits, if any; the scale; the minimum, if any. */
#ifndef SWIGLU_KERNELS_DECODERS_NIBBLES_H
#define SWIGLU_KERNELS_DECODERS_NIBBLES_H

#include "kernels/decoders/strip.h"

enum { NIBBLE_BYTES = BLOCK / 2 };

INLINE bool has_fifth_bits(swiglu_type type) { return type == SWIGLU_Q5_0 || type == SWIGLU_Q5_1; }
INLINE size_t scale_offset(swiglu_type type) {
    return NIBBLE_BYTES + (has_fifth_bits(type) ? 4 : 0);
}

INLINE vu swap_bits(vu x, uint32_t mask, unsigned distance) {
    const vu differ = (x ^ x >> distance) & mask;
    return x ^ differ ^ differ << distance;
}

/* Moves bit 4 quad + byte to bit 8 byte + quad, so that one shift lines up a quad's four. */
INLINE vu fifth_bits_by_byte(vu bits) {
    bits = swap_bits(bits, 0x22222222, 1);
    bits = swap_bits(bits, 0x0A0A0A0A, 3);
    bits = swap_bits(bits, 0x00CC00CC, 6);
    return swap_bits(bits, 0x0000F0F0, 12);
}

INLINE void pack_nibbles(swiglu_type type, packing p) {
    const format f = format_of(type);
    move_words(p, f.block_bytes - NIBBLE_BYTES, 0, NIBBLE_BYTES, 0);
    const vu first = source_word(p, 0, 0);
    const vu second = source_word(p, 0, 1);
    if (type == SWIGLU_MXFP4)
        v_store_u8(target(p, NIBBLE_BYTES, 1), first);
    else if (f.coding == WITH_MINIMUM)
        put_halves(p, scale_offset(type), first);
    else
        put_half(p, scale_offset(type), first);
    if (has_fifth_bits(type))
        put_word(p, NIBBLE_BYTES,
                 fifth_bits_by_byte(type == SWIGLU_Q5_1 ? second : first >> 16 | second << 16));
}

INLINE vu nibble_codes(swiglu_type type, packed_rows p, unsigned quad) {
    /* Twice the FP4 value, plus 12. */
    static const uint8_t fp4[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    const vu codes = low_nibbles(word_at(p, 4 * (size_t)(quad % 4)) >> (quad / 4 * 4));
    if (type == SWIGLU_MXFP4) return v_lookup(fp4, codes);
    if (!has_fifth_bits(type)) return codes;
    const vu fifth = word_at(p, NIBBLE_BYTES);
    return codes | ((quad < 4 ? fifth << (4 - quad) : fifth >> (quad - 4)) & 0x10101010);
}

INLINE block_scales nibble_scales(swiglu_type type, packed_rows p) {
    if (type == SWIGLU_MXFP4) { /* 2^(e - 128), which is subnormal for e < 2 */
        const vu e = v_load_u8(plane(p, NIBBLE_BYTES, 1));
        const vu normal = (vu)((vi)e > 1);
        return (block_scales){
            .scale = {(vf)(((e - 1) << 23 & normal) | ((e + 1) << 21 & ~normal))}};
    }
    block_scales s = {.scale = {f16_at(p, scale_offset(type))}};
    if (format_of(type).coding == WITH_MINIMUM) s.minimum = f16_at(p, scale_offset(type) + 2);
    return s;
}

#endif
