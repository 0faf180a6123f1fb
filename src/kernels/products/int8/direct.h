/* INT8_DIRECT: a few tokens. Decoding is then much of the work, so this is built for each type, and
 * the codes go from memory to the dot instruction without being stored. It reads a strip from start
 * to end, a part at a time. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_DIRECT_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_DIRECT_H

#include "kernels/products/int8/part.h"

/* Wide codes do not fit the registers, so several tokens share each load of them. */
INLINE dot_tile direct_tile(const format *f) {
    const int8_form form = form_of(f);
    if (!form.is_wide) return (dot_tile){form, BYTE_DOTS, .tokens = 1, .vectors = 1};
    const dot_method method = f->table && !DOT_SIGNED ? NIBBLE_DOTS : SHORT_DOTS;
    return (dot_tile){form, method, .tokens = 3, .vectors = 1, .table = f->table};
}

/* Adds one part of a strip to its sums, a vector of rows at a time. */
INLINE void add_strip_part(const format *f, decoder *decode, packed_part at, const uint8_t *x,
                           size_t tokens, vf *sums) {
    const dot_tile tile = direct_tile(f);
    dot_tile first = tile;
    first.tokens = 1;
    ROLLED for (; at.lane < STRIP; at.lane += LANES, sums++) {
        __asm__ volatile("" : "+r"(x)); /* or the inputs are loaded before the loop, and spilled */
        decoded_part w;
        if (tile.method == NIBBLE_DOTS)
            decode(at, &w);
        else
            decode_part(f, decode, at, &w);
        add_part(first, (dot_operands){.weights = &w, .inputs = x}, sums, 0);
        add_part_to_tokens(tile, (dot_operands){.weights = &w, .inputs = inputs_of(tile, x, 1)},
                           tokens - 1, sums + PANEL_VECTORS);
    }
}

INLINE void multiply_directly(const format *f, decoder *decode, slice_product p,
                              prefetcher *ahead) {
    const size_t work = PART * STRIP * (p.tokens + DECODING_WORK);
    prefetcher lines = *ahead;
    ROLLED for (size_t strip = 0; strip < p.weights.strips; strip++) {
        const uint8_t *block = p.weights.data + strip * p.weights.stride;
        const uint8_t *x = p.input;
        ROLLED for (size_t left = blocks_in(f, p.weights.depth); left > 0; left--) {
            ROLLED for (size_t first = 0; first < f->block_length / PART; first += f->period) {
                UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
                    if (phase % 2 == 0) prefetch_for(&lines, min_size(f->period, 2) * work);
                    add_strip_part(f, decode, (packed_part){block, 0, first + phase, phase}, x,
                                   p.tokens, (vf *)p.sums + strip * STRIP_VECTORS);
                    x += input_size(form_of(f));
                }
            }
            block += STRIP * f->packed_bytes;
        }
    }
    keep_progress(ahead, &lines);
}

#endif
