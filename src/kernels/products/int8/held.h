/* INT8_HELD: a few tokens, or with 512-bit VNNI a short prompt. Storing a part's codes would
 * take as long as some tokens' products. So they are held in registers while all the tokens go by,
 * and the sums stay in memory. This too is built for each type. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_HELD_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_HELD_H

#include "kernels/products/int8/part.h"

/* With 512-bit VNNI, two strips' codes are held, each of which is one vector. */
enum { HELD_VECTORS = LANES == 16 && !DOT_IN_16_BITS ? DOT_VECTORS : 1 };

/* Wide codes do not fit the registers, so several tokens share each load of them. */
INLINE dot_tile held_tile(const format *f) {
    const int8_form form = form_of(f);
    if (HELD_VECTORS == 1) return register_tile(f, form.is_wide ? 3 : 1, 1);
    return register_tile(f, DOT_TOKENS / form.scales, HELD_VECTORS);
}

/* The loop is a switch: each phase has its own copy of the decoder, and they share what follows. */
INLINE void decode_vectors(const format *f, decoder *decode, packed_part at, size_t stride,
                           decoded_part w[HELD_VECTORS]) {
    const unsigned phase = at.phase;
    UNROLLED for (at.phase = 0; at.phase < f->period; at.phase++) {
        if (at.phase + 1 < f->period && at.phase != phase) continue;
        UNROLLED for (size_t v = 0; v < HELD_VECTORS; v++, at.block += stride) {
            decode_for(held_tile(f), f, decode, at, &w[v]);
        }
        return;
    }
}

INLINE void add_held_part(const format *f, const decoded_part w[HELD_VECTORS], const uint8_t *x,
                          size_t tokens, vf *sums) {
    const dot_tile tile = held_tile(f);
    /* The first token takes wide codes as they are widened, before they are spilled. */
    const size_t first = tile.form.is_wide;
    if (first) add_part(register_tile(f, 1, 1), (dot_operands){.weights = w, .inputs = x}, sums, 0);
    add_part_to_tokens(tile, (dot_operands){.weights = w, .inputs = inputs_of(tile, x, first)},
                       tokens - first, sums + first * PANEL_VECTORS);
}

INLINE void multiply_held(const format *f, decoder *decode, slice_product p, prefetcher *ahead) {
    const size_t parts = f->block_length / PART, stride = p.weights.stride;
    /* Beside a narrow vector's products the switch would show, so its phases are written out. */
    const unsigned unrolled = LANES == 8 && !form_of(f).is_wide ? f->period : 1;
    const size_t work = (size_t)unrolled * HELD_VECTORS * LANES * PART * (p.tokens + DECODING_WORK);
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < p.weights.strips * STRIP;
                row += (size_t)HELD_VECTORS * LANES) {
        const uint8_t *strip = p.weights.data + row / STRIP * stride, *x = p.input;
        ROLLED for (size_t first = 0; first < p.weights.depth / PART; first += unrolled) {
            prefetch_for(&lines, work);
            UNROLLED for (unsigned i = 0; i < unrolled; i++, x += input_size(form_of(f))) {
                const packed_part at = {strip + first / parts * STRIP * f->packed_bytes,
                                        row % STRIP, .part = first % parts + i,
                                        .phase = unrolled > 1 ? i : first % f->period};
                decoded_part w[HELD_VECTORS];
                decode_vectors(f, decode, at, stride, w);
                add_held_part(f, w, x, p.tokens, (vf *)(p.sums + row));
            }
        }
    }
    keep_progress(ahead, &lines);
}

#endif
