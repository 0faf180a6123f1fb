/* FLOAT_ROWS: a few tokens times borrowed float rows, as plain dot products. With so little
 * arithmetic for each weight, packing them first would cost more than the product. */
#ifndef SWIGLU_KERNELS_PRODUCTS_FLOAT_ROWS_H
#define SWIGLU_KERNELS_PRODUCTS_FLOAT_ROWS_H

#include "kernels/decoders/floats.h"

/* The columns in a cache line. FP8 takes fewer at a time, to keep its longer code small. */
INLINE size_t row_step(const format *f) {
    return f->block_bytes == 1 ? 2 * LANES : CACHE_LINE / f->block_bytes;
}

/* One step of each of `streams` rows, `offset` bytes into them. */
INLINE void dot_lines(const format *f, size_t tokens, size_t streams,
                      const uint8_t *const rows[STRIPS], size_t offset, const slice_product *p,
                      const float *x, vf sums[][ROW_TOKENS]) {
    const size_t size = f->block_bytes;
    UNROLLED for (size_t s = 0; s < streams; s++) {
        const uint8_t *line = rows[s] + offset;
        prefetch_line((uintptr_t)line + p->lead, p->level);
        UNROLLED for (size_t i = 0; i < row_step(f); i += (size_t)LANES * word_columns(f)) {
            const vf words = word_columns(f) == 2 ? v_load(line + i * size)
                                                  : load_floats(f->type, line + i * size);
            UNROLLED for (size_t t = 0; t < tokens; t++) {
                const vf input = v_load(x + (t * SLICE + i) / word_columns(f));
                sums[s][t] = accumulate_words(f, words, input, false, sums[s][t]);
            }
        }
    }
}

/* A row's last step may be short, and is then read from a copy that is padded with zeros. */
__attribute__((noinline, unused)) static void copy_tail(const uint8_t *from, size_t bytes,
                                                        uint8_t tail[CACHE_LINE]) {
    memset(tail, 0, CACHE_LINE);
    memcpy(tail, from, bytes);
}

/* Rows that are `apart`, from `row` on. The last row stands in for any after it. */
INLINE void dot_rows(const format *f, size_t tokens, size_t streams, const slice_product *p,
                     size_t row, size_t apart) {
    const size_t size = f->block_bytes, step = row_step(f), depth = p->rows.depth;
    const size_t whole = depth / step * step;
    uint8_t tails[STRIPS][CACHE_LINE];
    const uint8_t *rows[STRIPS];
    UNROLLED for (size_t s = 0; s < streams; s++) {
        rows[s] = p->rows.data + min_size(row + s * apart, p->row_count - 1) * p->rows.stride;
        if (whole < depth) copy_tail(rows[s] + whole * size, (depth - whole) * size, tails[s]);
    }
    vf sums[STRIPS][ROW_TOKENS] = {0};
    for (size_t column = 0; column < depth;) {
        const bool is_tail = column == whole;
        const size_t width = is_tail ? step : min_size(SLICE, whole - column);
        const size_t start = is_tail ? 0 : column * size;
        UNROLLED for (size_t s = 0; s < streams; s++) { rows[s] = is_tail ? tails[s] : rows[s]; }
        const float *x = (const float *)slice_inputs(p, column) + column % SLICE / word_columns(f);
        ROLLED for (size_t k = 0; k < width; k += step) {
            dot_lines(f, tokens, streams, rows, start + k * size, p, x + k / word_columns(f), sums);
        }
        column += width;
    }
    float totals[STRIPS][ROW_TOKENS];
    UNROLLED for (size_t s = 0; s < streams; s++) {
        UNROLLED for (size_t t = 0; t < tokens; t++) { totals[s][t] = v_add_across(sums[s][t]); }
    }
    ROLLED for (size_t i = 0; i < streams * tokens; i++) {
        const size_t own = row + i % streams * apart;
        if (own >= p->row_count) continue;
        float *to = p->sums + i / streams * p->sums_stride + own;
        *to = (p->add ? *to : 0) + totals[i % streams][i / streams];
    }
}

/* Each stream has a quarter of the rows, so that dense rows make long streams. */
INLINE void dot_panel(size_t tokens, const format *f, const slice_product *p) {
    const size_t streams = STRIPS * tokens <= ACCUMULATORS ? STRIPS : STRIPS / 2;
    const size_t apart = pieces(p->row_count, STRIPS);
    ROLLED for (size_t first = 0; first < p->row_count; first += streams * apart) {
        ROLLED for (size_t row = first; row < first + apart; row++) {
            dot_rows(f, tokens, streams, p, row, apart);
        }
    }
}

INLINE void multiply_float_rows(const format *f, slice_product p) {
    switch (p.tokens) {
        LITERAL_CASE(1, dot_panel, f, &p);
        LITERAL_CASE(2, dot_panel, f, &p);
        LITERAL_CASE(3, dot_panel, f, &p);
        LITERAL_CASE(4, dot_panel, f, &p);
    default: break;
    }
}

#endif
