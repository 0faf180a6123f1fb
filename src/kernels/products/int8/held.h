/* INT8_HELD: up to some dozens of tokens, where a vector is a whole strip and the dot instruction
 * is 32 bits wide. Storing a part's codes would there take as long as two tokens' products. So two
 * strips' codes are held in registers while all the tokens go by, and the sums stay in memory. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_HELD_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_HELD_H

#include "kernels/products/int8/part.h"

enum { CAN_HOLD_CODES = STRIP_VECTORS == 1 && !DOT_IN_16_BITS };

/* Each phase has its own copy of the decoder, and they share what follows. */
INLINE void decode_strips(const format *f, decoder *decode, const uint8_t *block, size_t stride,
                          size_t part, decoded_part w[DOT_VECTORS]) {
    UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
        if (phase + 1 < f->period && phase != part % f->period) continue;
        UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
            decode_part(f, decode, (packed_part){block + v * stride, 0, part, phase}, &w[v]);
        }
        return;
    }
}

INLINE void multiply_held(const format *f, decoder *decode, slice_product p, prefetcher *ahead) {
    const size_t parts = f->block_length / PART, stride = p.weights.stride;
    const int8_form form = form_of(f);
    const dot_tile tile = {form, BYTE_DOTS, .tokens = DOT_TOKENS / form.scales,
                           .vectors = DOT_VECTORS};
    prefetcher lines = *ahead;
    ROLLED for (size_t strip = 0; strip < p.weights.strips; strip += DOT_VECTORS) {
        const uint8_t *x = p.input;
        ROLLED for (size_t i = 0; i < p.weights.depth / PART; i++, x += input_size(form)) {
            const uint8_t *block =
                p.weights.data + strip * stride + i / parts * STRIP * f->packed_bytes;
            prefetch_for(&lines, DOT_VECTORS * LANES * PART * (p.tokens + DECODING_WORK));
            decoded_part w[DOT_VECTORS];
            decode_strips(f, decode, block, stride, i % parts, w);
            add_part_to_tokens(tile, (dot_operands){.weights = w, .inputs = x}, p.tokens,
                               (vf *)p.sums + strip);
        }
    }
    keep_progress(ahead, &lines);
}

#endif
