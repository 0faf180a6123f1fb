/* INT8_ONE_TOKEN and INT8_DIRECT, for a few. Decoding is then much of the work, so this is built
 * for each type, and the codes go from memory to the dot instruction without being stored. Each
 * strip is read once, in order, over any depth. Several strips are read side by side, a part of
 * each in turn. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_DIRECT_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_DIRECT_H

#include "kernels/products/int8/part.h"

/* Wide codes do not fit the registers, so several tokens share each load of them. */
INLINE dot_tile direct_tile(const format *f, bool one_token) {
    const int8_form form = form_of(f);
    if (!form.is_wide) return (dot_tile){form, BYTE_DOTS, .tokens = 1, .vectors = 1};
    const dot_method method = f->table && !DOT_SIGNED ? NIBBLE_DOTS : SHORT_DOTS;
    return (dot_tile){form, method, .tokens = one_token ? 1 : 3, .vectors = 1, .table = f->table};
}

/* Adds one part of each strip to the sums. `lead` is from a block to what is prefetched, or 0. */
INLINE void add_part_of_strips(const format *f, decoder *decode, bool one_token,
                               const slice_product *p, packed_part at, const uint8_t *x,
                               size_t lead) {
    const dot_tile tile = direct_tile(f, one_token);
    const size_t row_bytes = pieces(f->packed_bytes * PART, f->block_length);
    vf *sums = (vf *)p->sums, *end = sums + p->weights.strips * STRIP_VECTORS;
    ROLLED for (; sums < end; at.block += p->weights.stride) {
        if (__builtin_expect(lead != 0, 1))
            prefetch_bytes((uintptr_t)at.block + lead, STRIP * row_bytes);
        ROLLED for (at.lane = 0; at.lane < STRIP; at.lane += LANES, sums++) {
            __asm__ volatile("" : "+r"(x)); /* or the inputs are loaded early, and spilled */
            decoded_part w;
            if (tile.method == NIBBLE_DOTS)
                decode(at, &w);
            else
                decode_part(f, decode, at, &w);
            add_part_to_tokens(tile, (dot_operands){.weights = &w, .inputs = x},
                               one_token ? 1 : p->tokens, sums);
        }
    }
}

INLINE void multiply_directly(const format *f, decoder *decode, bool one_token, slice_product p,
                              prefetcher *ahead) {
    const size_t parts = f->block_length / PART, block_bytes = STRIP * f->packed_bytes;
    const size_t work = f->period * PART * STRIP * p.weights.strips * (p.tokens + DECODING_WORK);
    const size_t slice_gap = p.input_step - token_size(form_of(f));
    const uint8_t *block = p.weights.data, *x = p.input;
    const uint8_t *end = block + strip_bytes(f, p.weights.depth);
    ROLLED for (size_t column = 0; block < end; block += block_bytes) {
        if (!p.lead) block = touch_in_order(block, block_bytes);
        ROLLED for (size_t first = 0; first < parts; first += f->period) {
            prefetch_for(ahead, work);
            UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
                /* Past a strip's end, the lead goes on in the strip that will take its place. */
                size_t lead = p.lead + (first + phase) * (block_bytes / parts);
                if (lead >= (size_t)(end - block))
                    lead += (p.weights.strips - 1) * p.weights.stride;
                add_part_of_strips(f, decode, one_token, &p,
                                   (packed_part){block, 0, first + phase, phase}, x,
                                   p.lead ? lead : 0);
                x += input_size(form_of(f));
            }
        }
        if ((column += f->block_length) % SLICE == 0) x += slice_gap;
    }
}

#endif
