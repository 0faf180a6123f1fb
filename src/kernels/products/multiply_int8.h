/* Products with int8 inputs. A block of weights is decoded once into registers, and the tokens run
 * past it. A block's integer sum is exact; each output then adds its blocks in order, with the same
 * float operations on every instruction set and for every number of tokens. */
#ifndef SWIGLU_KERNELS_PRODUCTS_MULTIPLY_INT8_H
#define SWIGLU_KERNELS_PRODUCTS_MULTIPLY_INT8_H

#include "kernels/prefetch.h"
#include "kernels/products/int8_dots.h"

/* Tokens whose sums stay in a 32 KB L1 cache while a slice goes by. */
enum { RESIDENT_TOKENS = 64 };
enum { DOT_ROWS = DOT_VECTORS * LANES };

INLINE void find_rows(const slice_product *p, size_t row, packed_rows *rows) {
    UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
        const size_t first = row + v * LANES;
        rows[v] = (packed_rows){strip_of_row(p, first), first % STRIP, 0};
    }
}

INLINE void to_next_block(swiglu_type type, packed_rows *rows) {
    UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
        rows[v].block += STRIP * format_of(type).packed_bytes;
    }
}

INLINE void pass_tokens(swiglu_type type, const packed_rows *rows, unsigned part,
                        const int8_block *x, size_t count, float *sums) {

    /* Half scales hold twice the registers for each token. */
    const size_t group =
        format_of(type).coding == HALF_SCALES ? min_size(DOT_TOKENS, 2) : DOT_TOKENS;

    decoded_block w[DOT_VECTORS];
    decode_part((dot_tile){type, 1, DOT_VECTORS}, rows, part, w);
    for (; count >= group; count -= group, x += group, sums += group * PANEL)
        add_block((dot_tile){type, group, DOT_VECTORS}, w, x, sums);
    for (; count > 0; count--, x++, sums += PANEL)
        add_block((dot_tile){type, 1, DOT_VECTORS}, w, x, sums);
}

/* `count` tokens from `token` on, against the rows from `row` on. */
INLINE void many_tokens(swiglu_type type, const slice_product *p, size_t row, size_t token,
                        size_t count, pacer *pace) {
    const format f = format_of(type);
    const int8_block *x = (const int8_block *)p->input + token;
    packed_rows rows[DOT_VECTORS];
    find_rows(p, row, rows);
    for (size_t left = blocks_in(&f, p->depth); left > 0; left--) {
        ROLLED for (unsigned part = 0; part < f.block_length / BLOCK; part++) {
            prefetch_step(pace);
            pass_tokens(type, rows, part, x, count, p->sums + token * PANEL + row);
            x += p->block_stride;
        }
        to_next_block(type, rows);
    }
}

/* With one token, decoding is most of the work. Here the parts are literals, and so are the shifts
 * and offsets that follow from them; the sums stay in registers. */
INLINE void one_token(swiglu_type type, const slice_product *p, size_t row, pacer *pace) {
    const format f = format_of(type);
    const unsigned parts = (unsigned)(f.block_length / BLOCK);
    const int8_block *x = p->input;
    float sums[DOT_ROWS] = {0};
    if (p->add) memcpy(sums, p->sums + row, sizeof sums);
    packed_rows rows[DOT_VECTORS];
    find_rows(p, row, rows);
    for (size_t left = blocks_in(&f, p->depth); left > 0; left--) {
        UNROLLED for (unsigned part = 0; part < parts; part++) {
            decoded_block w[DOT_VECTORS];
            if (part % 2 == 0) prefetch_step(pace);
            decode_part((dot_tile){type, 1, DOT_VECTORS}, rows, part, w);
            add_block((dot_tile){type, 1, DOT_VECTORS}, w, x, sums);
            x += p->block_stride;
        }
        to_next_block(type, rows);
    }
    memcpy(p->sums + row, sums, sizeof sums);
}

INLINE void multiply_int8_as(swiglu_type type, slice_product p, prefetcher *ahead) {
    const format f = format_of(type);
    const size_t rows = p.strips * STRIP;
    if (p.tokens == 1) {

        const size_t steps = p.depth / (f.block_length > BLOCK ? 2 * BLOCK : BLOCK);
        pacer pace = start_pacing(ahead, steps * pieces(rows, DOT_ROWS));
        for (size_t row = 0; row < rows; row += DOT_ROWS) one_token(type, &p, row, &pace);
        stop_pacing(&pace, ahead);
        return;
    }

    pacer pace = start_pacing(ahead, pieces(p.tokens, RESIDENT_TOKENS) * pieces(rows, DOT_ROWS) *
                                         (p.depth / BLOCK));
    for (size_t token = 0; token < p.tokens; token += RESIDENT_TOKENS) {
        const size_t count = min_size(RESIDENT_TOKENS, p.tokens - token);
        if (!p.add) memset(p.sums + token * PANEL, 0, count * PANEL * sizeof(float));
        for (size_t row = 0; row < rows; row += DOT_ROWS)
            many_tokens(type, &p, row, token, count, &pace);
    }
    stop_pacing(&pace, ahead);
}

static void multiply_int8(const slice_product *product, prefetcher *ahead) {
    switch (product->type) {
        QUANTISED_CASES(multiply_int8_as, *product, ahead);
    default: break;
    }
}

#endif
