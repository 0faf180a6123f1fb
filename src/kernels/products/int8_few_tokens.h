/* Quantised weights times a few int8 tokens. Decoding is then much of the work, so these kernels
 * are built for each type, and the codes never leave the registers. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_FEW_TOKENS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_FEW_TOKENS_H

#include "kernels/products/int8_tiles.h"

/* With 512-bit dots, storing the codes takes as long as two tokens' products. There, a tile's codes
 * wait in registers while the tokens go by. */
enum { HOLDS_CODES = LANES == 16 && !DOT_IN_16_BITS, HELD_TOKENS = 127 };

/* LANES rows' sums. The first token's stay in a register, and the others' in the product's own. */
typedef struct few_sums {
    vf first;
    float *others;
    size_t other_tokens;
} few_sums;

/* Takes tokens past one part: in whole tiles, and then one by one. */
INLINE void pass_tokens(dot_tile tile, const decoded_part *w, const uint8_t *x, size_t left,
                        vf *sums) {
    UNROLLED for (size_t step = tile.tokens; step > 0; step = step > 1) {
        tile.tokens = step;
        ROLLED for (; left >= step; left -= step) {
            add_part(tile, w, NULL, x, sums, PANEL_VECTORS);
            x += step * token_size(tile.form), sums += step * PANEL_VECTORS;
        }
    }
}

/* Adds one block of LANES rows to their sums, and gives the first token's inputs for the next. */
INLINE const uint8_t *add_block(const format *f, decoder *decode, const uint8_t *block, size_t lane,
                                const uint8_t *x, few_sums *sums, prefetcher *lines) {
    const dot_tile tile = {dot_form_of(f), 1, 1, dot_form_of(f).run || DOT_SIGNED ? NULL : f->table,
                           false};
    /* Wide codes do not fit the registers, so several tokens share each load of them. */
    const dot_tile others = {tile.form, tile.form.run ? 1 : 3, 1, tile.table, false};
    const size_t work = PART * LANES * (1 + sums->other_tokens + DECODING_WORK);
    ROLLED for (size_t first = 0; first < f->block_length / PART; first += f->period) {
        UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
            if (phase % 2 == 0) prefetch_for(lines, min_size(f->period, 2) * work);
            decoded_part w;
            const packed_part at = {block, lane, first + phase, phase};
            if (tile.table)
                decode(at, &w);
            else
                decode_part(f, decode, at, &w);
            add_part(tile, &w, NULL, x, &sums->first, 0);
            pass_tokens(others, &w, x + token_size(tile.form), sums->other_tokens,
                        (vf *)sums->others);
            x += input_size(tile.form);
        }
    }
    return x;
}

INLINE void multiply_by_vector(const format *f, decoder *decode, const slice_product *p,
                               prefetcher *ahead) {
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < p->weights.strips * STRIP; row += LANES) {
        const uint8_t *block = p->weights.data + row / STRIP * p->weights.stride;
        const uint8_t *x = p->input;
        few_sums sums = {v_load(p->sums + row), p->sums + PANEL + row,
                         HOLDS_CODES ? 0 : p->tokens - 1};
        ROLLED for (size_t left = blocks_in(f, p->weights.depth); left > 0; left--) {
            x = add_block(f, decode, block, row % STRIP, x, &sums, &lines);
            block += STRIP * f->packed_bytes;
        }
        v_store(p->sums + row, sums.first);
    }
    keep_progress(ahead, &lines);
}

/* Each phase has its own copy of the decoder, and they share what follows. */
INLINE void decode_vectors(const format *f, decoder *decode, const uint8_t *block, size_t stride,
                           size_t part, decoded_part w[DOT_VECTORS]) {
    UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
        if (phase + 1 < f->period && phase != part % f->period) continue;
        UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
            decode_part(f, decode, (packed_part){block + v * stride, 0, part, phase}, &w[v]);
        }
        return;
    }
}

/* For an even number of strips, of one vector each. */
INLINE void multiply_held_codes(const format *f, decoder *decode, slice_product p,
                                prefetcher *ahead) {
    const size_t parts = f->block_length / PART, stride = p.weights.stride;
    const dot_tile tile = {dot_form_of(f), DOT_TOKENS / dot_form_of(f).scales, DOT_VECTORS, NULL,
                           false};
    prefetcher lines = *ahead;
    ROLLED for (size_t strip = 0; strip < p.weights.strips; strip += DOT_VECTORS) {
        const uint8_t *x = p.input;
        ROLLED for (size_t i = 0; i < p.weights.depth / PART;
                    i++, x += input_size(dot_form_of(f))) {
            const uint8_t *block =
                p.weights.data + strip * stride + i / parts * STRIP * f->packed_bytes;
            prefetch_for(&lines, DOT_VECTORS * LANES * PART * (p.tokens + DECODING_WORK));
            decoded_part w[DOT_VECTORS];
            decode_vectors(f, decode, block, stride, i % parts, w);
            pass_tokens(tile, w, x, p.tokens, (vf *)p.sums + strip);
        }
    }
    keep_progress(ahead, &lines);
}

/* Where decoding is the larger cost, two vectors at once gain nothing. */
INLINE bool decodes_quickly(const format *f) { return !has_codebook(f) && f->period <= 4; }

/* Wide codes cost the most to store, so they stay in registers for more tokens. */
INLINE size_t most_by_vector(const format *f) {
    return HOLDS_CODES ? 1 : dot_form_of(f).run ? 3 : 7;
}

INLINE void multiply_int8(const format *f, decoder *decode, const slice_product *p,
                          prefetcher *ahead) {
    if (HOLDS_CODES && decodes_quickly(f) && p->tokens <= HELD_TOKENS &&
        p->weights.strips % DOT_VECTORS == 0)
        multiply_held_codes(f, decode, *p, ahead);
    else if (p->tokens <= most_by_vector(f))
        multiply_by_vector(f, decode, p, ahead);
    else
        multiply_many_tokens(p, ahead);
}

/* For one token and a strip of the caller's rows, over any depth, where a block is one
 * part. Each is packed and used at once, so it too stays in registers. */
INLINE void multiply_in_place(const format *f, packer *pack, decoder *decode, strip_source source,
                              const void *input, float *to, prefetcher *ahead) {
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < STRIP; row += LANES) {
        _Alignas(CACHE_LINE) uint8_t block[STRIP * 2 * PART];
        packing p = start_packing(f, &source, row, block, 0);
        const uint8_t *x = input;
        few_sums sums = {0};
        ROLLED for (size_t left = source.depth / PART; left > 0; left--) {
            pack(p);
            to_next_block(f, &source, &p);
            x = add_block(f, decode, block, 0, x, &sums, &lines);
        }
        v_store(to + row, sums.first);
    }
    keep_progress(ahead, &lines);
}

#endif
