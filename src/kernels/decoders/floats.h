/* Packed floats have a plane for each column. bf16 keeps two columns in a 4-byte plane, from which
 * one shift or one mask gives either. */
#ifndef SWIGLU_KERNELS_DECODERS_FLOATS_H
#define SWIGLU_KERNELS_DECODERS_FLOATS_H

#include "kernels/decoders/strip.h"
#include "kernels/elementwise/convert.h"

/* Packs PART columns. */
INLINE void pack_floats(const format *f, packing p) {
    const size_t count = min_size(LANES, PART * f->block_bytes / 4);
    ROLLED for (size_t done = 0; done < PART * f->block_bytes; done += 4 * count) {
        vu words[LANES];
        v_load_columns(p.from + done, p.stride, count, words);
        UNROLLED for (size_t i = 0; i < count; i++) {
            const size_t offset = done + 4 * i;
            if (f->type == SWIGLU_F16) {
                put_shorts(p, offset, words[i]);
            } else if (f->type == SWIGLU_F8_E4M3) {
                UNROLLED for (size_t byte = 0; byte < 4; byte++) {
                    v_store_u8(plane_to_fill(p, offset + byte, 1), words[i] >> 8 * byte);
                }
            } else {
                put_word(p, offset, words[i]);
            }
        }
    }
}

INLINE void pack_F32(packing p) { pack_floats(&format_F32, p); }
INLINE void pack_F16(packing p) { pack_floats(&format_F16, p); }
INLINE void pack_BF16(packing p) { pack_floats(&format_BF16, p); }
INLINE void pack_F8_E4M3(packing p) { pack_floats(&format_F8_E4M3, p); }

/* The bytes from a strip's start to the given row of its first plane. */
INLINE size_t float_row_offset(const format *f, size_t row) {
    return row * (f->type == SWIGLU_BF16 ? 4 : f->block_bytes);
}

/* The float products take their operands as 32-bit words. A word is one f32 column, but with this
 * format it is two bf16 columns, of weights and of inputs alike. */
static const format format_BF16_PAIRS = {SWIGLU_BF16, INDEX_BF16, "BF16", 1, 2, .packed_bytes = 2};

INLINE size_t word_columns(const format *f) { return f == &format_BF16_PAIRS ? 2 : 1; }

/* sums + weights * inputs. If `is_splat`, every lane of the inputs has the same word. */
INLINE vf accumulate_words(const format *f, vf weights, vf inputs, bool is_splat, vf sums) {
#ifdef HAS_BF16_PAIRS
    if (word_columns(f) == 2) return v_accumulate_pairs(weights, inputs, sums);
#endif
    (void)f;
    return is_splat ? v_accumulate_splat(weights, inputs, sums)
                    : v_accumulate(weights, inputs, sums);
}

/* Where a word is two bf16 columns, this gives the pair as it is. */
INLINE vf column_of_pair(const format *f, vu pair, size_t column) {
    if (word_columns(f) == 2) return (vf)pair;
    return (vf)(column ? pair & ~0xFFFFU : pair << 16);
}

/* `rows` points into the first plane of an even column, and `column` counts from there. */
INLINE vf float_weights(const format *f, const uint8_t *rows, size_t column) {
    if (f->type != SWIGLU_BF16) return load_floats(f->type, rows + column * f->block_bytes * STRIP);
    if (column % 2)
        __asm__("" : "+r"(rows)); /* load the pair again: there is no register to keep it in */
    const vu pair = v_load_bits(rows + column / 2 * 4 * STRIP);
#if LANES == 8 /* Nor is there one for the mask. */
    static const vu mask = {~0xFFFFU, ~0xFFFFU, ~0xFFFFU, ~0xFFFFU,
                            ~0xFFFFU, ~0xFFFFU, ~0xFFFFU, ~0xFFFFU};
    if (column % 2) return (vf)(pair & v_reload(&mask));
#endif
    return column_of_pair(f, pair, column % 2);
}

#endif
