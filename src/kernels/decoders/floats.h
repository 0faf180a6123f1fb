/* Packed f32, f16 and bf16: a plane for each column. bf16 keeps two columns in a 4-byte plane, from
 * which one shift or one mask gives either. */
#ifndef SWIGLU_KERNELS_DECODERS_FLOATS_H
#define SWIGLU_KERNELS_DECODERS_FLOATS_H

#include "kernels/decoders/strip.h"

/* Packs BLOCK columns. */
INLINE void pack_floats(swiglu_type type, packing p) {
    enum { WORDS = LANES };
    for (size_t done = 0; done < BLOCK * format_of(type).block_bytes; done += sizeof(vu)) {
        vu words[WORDS];
        v_load_columns(p.from + done, p.stride, WORDS, words);
        UNROLLED for (size_t i = 0; i < WORDS; i++) {
            if (type == SWIGLU_F16)
                put_halves(p, done + 4 * i, words[i]);
            else
                put_word(p, done + 4 * i, words[i]);
        }
    }
}

/* The bytes from a strip's start to the given row of its first plane. */
INLINE size_t float_row_offset(swiglu_type type, size_t row) {
    return row * (type == SWIGLU_F16 ? 2 : 4);
}

/* `rows` points into the first plane of an even column, and `column` counts from there. */
INLINE vf float_weights(swiglu_type type, const uint8_t *rows, size_t column) {
    if (type == SWIGLU_F32) return v_load(rows + column * 4 * STRIP);
    if (type == SWIGLU_F16) return v_load_f16(rows + column * 2 * STRIP);
    if (column % 2)
        __asm__("" : "+r"(rows)); /* load the pair again: there is no register to keep it in */
    const vu pair = v_load_bits(rows + column / 2 * 4 * STRIP);
    return (vf)(column % 2 ? pair & 0xFFFF0000 : pair << 16);
}

#endif
