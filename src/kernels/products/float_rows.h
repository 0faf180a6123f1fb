/* A few tokens times borrowed float rows, as plain dot products. With so little arithmetic for each
 * weight, packing them first would cost more than the product. */
#ifndef SWIGLU_KERNELS_PRODUCTS_FLOAT_ROWS_H
#define SWIGLU_KERNELS_PRODUCTS_FLOAT_ROWS_H

#include "kernels/elementwise/convert.h"

enum { PREFETCH_BYTES = 1024 };

/* Rows a quarter of the panel apart, so that dense rows make long streams. */
INLINE void dot_rows(swiglu_type type, size_t tokens, size_t streams, const row_product *p,
                     size_t row) {
    const size_t size = format_of(type).block_bytes;
    const size_t apart = p->rows / STRIPS;
    const uint8_t *first = p->weights.data + row * p->weights.stride;
    vf sums[STRIPS][FEW_TOKENS] = {0};
    for (size_t column = 0; column < p->weights.depth; column += SLICE) {
        const float *x = (const float *)p->input + column * p->block_stride / WORD_COLUMNS;
        const size_t depth = min_size(SLICE, p->weights.depth - column);
        ROLLED for (size_t k = 0; k < depth; k += CACHE_LINE / size) {
            UNROLLED for (size_t s = 0; s < streams; s++) {
                const uint8_t *line = first + s * apart * p->weights.stride + (column + k) * size;
                prefetch_address((uintptr_t)line + PREFETCH_BYTES);
                UNROLLED for (size_t i = 0; i < CACHE_LINE / size;
                              i += (size_t)LANES * WORD_COLUMNS) {
                    const vf w =
                        load_floats(WORD_COLUMNS == 2 ? SWIGLU_F32 : type, line + i * size);
                    UNROLLED for (size_t t = 0; t < tokens; t++) {
                        const vf input =
                            v_load(x + k / WORD_COLUMNS + (t * SLICE + i) / WORD_COLUMNS);
                        sums[s][t] = v_accumulate_words(w, input, sums[s][t]);
                    }
                }
            }
        }
    }
    UNROLLED for (size_t s = 0; s < streams; s++) {
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            float *to = p->sums + t * p->sums_stride + row + s * apart;
            *to = (p->add ? *to : 0) + v_add_across(sums[s][t]);
        }
    }
}

INLINE void dot_panel(size_t tokens, swiglu_type type, const row_product *p) {
    const size_t streams = STRIPS * tokens <= ACCUMULATORS ? STRIPS : STRIPS / 2;
    const size_t apart = p->rows / STRIPS;
    for (size_t first = 0; first < p->rows; first += streams * apart)
        for (size_t row = first; row < first + apart; row++)
            dot_rows(type, tokens, streams, p, row);
}

INLINE void multiply_rows_as(swiglu_type type, row_product p) {
    switch (p.tokens) {
        LITERAL_CASE(1, dot_panel, type, &p);
        LITERAL_CASE(2, dot_panel, type, &p);
        LITERAL_CASE(3, dot_panel, type, &p);
        LITERAL_CASE(4, dot_panel, type, &p);
    default: break;
    }
}

#endif
