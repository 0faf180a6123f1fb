/* A few tokens times borrowed float rows, as plain dot products. With so little arithmetic for each
 * weight, packing them first would cost more than the product. */
#ifndef SWIGLU_KERNELS_PRODUCTS_FLOAT_ROWS_H
#define SWIGLU_KERNELS_PRODUCTS_FLOAT_ROWS_H

#include "kernels/elementwise/convert.h"

enum { ROW_LEAD = 1024 };

/* The columns in a cache line. FP8 takes fewer at a time, to keep its longer code small. */
INLINE size_t row_step(const format *f) {
    return f->block_bytes == 1 ? 2 * LANES : CACHE_LINE / f->block_bytes;
}

/* One step of each of `streams` rows that are `apart` bytes apart. */
INLINE void dot_lines(const format *f, size_t tokens, size_t streams, const uint8_t *first,
                      size_t apart, const float *x, vf sums[][FEW_TOKENS]) {
    const size_t size = f->block_bytes;
    UNROLLED for (size_t s = 0; s < streams; s++) {
        const uint8_t *line = first + s * apart;
        prefetch_address((uintptr_t)line + ROW_LEAD);
        UNROLLED for (size_t i = 0; i < row_step(f); i += (size_t)LANES * WORD_COLUMNS) {
            const vf words =
                WORD_COLUMNS == 2 ? v_load(line + i * size) : load_floats(f->type, line + i * size);
            UNROLLED for (size_t t = 0; t < tokens; t++) {
                const vf input = v_load(x + (t * SLICE + i) / WORD_COLUMNS);
                sums[s][t] = v_accumulate_words(words, input, sums[s][t]);
            }
        }
    }
}

/* A row's last step may be short, and is then read from a copy that is padded with zeros. */
__attribute__((noinline, unused)) static void copy_tails(const uint8_t *first, size_t apart,
                                                         size_t streams, size_t bytes,
                                                         uint8_t tails[][CACHE_LINE]) {
    memset(tails, 0, streams * CACHE_LINE);
    for (size_t s = 0; s < streams; s++) memcpy(tails[s], first + s * apart, bytes);
}

/* Rows a quarter of the panel apart, so that dense rows make long streams. */
INLINE void dot_rows(const format *f, size_t tokens, size_t streams, const row_product *p,
                     size_t row) {
    const size_t size = f->block_bytes, step = row_step(f);
    const size_t rows_apart = p->rows / STRIPS;
    const size_t whole = p->depth / step * step;
    uint8_t tails[STRIPS][CACHE_LINE];
    const uint8_t *first = p->weights + row * p->stride;
    if (whole < p->depth)
        copy_tails(first + whole * size, rows_apart * p->stride, streams, (p->depth - whole) * size,
                   tails);
    vf sums[STRIPS][FEW_TOKENS] = {0};
    for (size_t column = 0; column < p->depth;) {
        const bool is_tail = column == whole;
        const size_t width = is_tail ? step : min_size(SLICE, whole - column);
        const uint8_t *lines = is_tail ? tails[0] : first + column * size;
        const size_t apart = is_tail ? CACHE_LINE : rows_apart * p->stride;
        const float *x = (const float *)p->input +
                         (column / SLICE * SLICE * p->input_tokens + column % SLICE) / WORD_COLUMNS;
        ROLLED for (size_t k = 0; k < width; k += step) {
            dot_lines(f, tokens, streams, lines + k * size, apart, x + k / WORD_COLUMNS, sums);
        }
        column += width;
    }
    float totals[STRIPS][FEW_TOKENS];
    UNROLLED for (size_t s = 0; s < streams; s++) {
        UNROLLED for (size_t t = 0; t < tokens; t++) { totals[s][t] = v_add_across(sums[s][t]); }
    }
    ROLLED for (size_t i = 0; i < streams * tokens; i++) {
        float *to = p->sums + i / streams * p->sums_stride + row + i % streams * rows_apart;
        *to = (p->add ? *to : 0) + totals[i % streams][i / streams];
    }
}

INLINE void dot_panel(size_t tokens, const format *f, const row_product *p) {
    const size_t streams = STRIPS * tokens <= ACCUMULATORS ? STRIPS : STRIPS / 2;
    const size_t apart = p->rows / STRIPS;
    ROLLED for (size_t first = 0; first < p->rows; first += streams * apart) {
        ROLLED for (size_t row = first; row < first + apart; row++) {
            dot_rows(f, tokens, streams, p, row);
        }
    }
}

INLINE void multiply_float_rows(const format *f, row_product p) {
    switch (p.tokens) {
        LITERAL_CASE(1, dot_panel, f, &p);
        LITERAL_CASE(2, dot_panel, f, &p);
        LITERAL_CASE(3, dot_panel, f, &p);
        LITERAL_CASE(4, dot_panel, f, &p);
    default: break;
    }
}

#endif
