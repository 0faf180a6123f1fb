/* FLOAT_TILES: packed float weights times float inputs. Vectors run across rows, and each output is
 * one FMA chain over the slice, so its bits depend on neither the tile's shape nor the vector's
 * width. */
#ifndef SWIGLU_KERNELS_PRODUCTS_FLOAT_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_FLOAT_TILES_H

#include "kernels/decoders/floats.h"

enum {
    FLOAT_TILE_TOKENS = 6,
    /* Input words between two rounds of prefetches. */
    TILE_STEP = 8
};

INLINE size_t slice_words(const format *f) { return SLICE / word_columns(f); }

/* Both are literals. */
typedef struct tile_size {
    size_t tokens, vectors;
} tile_size;

/* The widest tile that fits the registers and divides a panel. */
INLINE size_t tile_vectors(size_t tokens) {
    const size_t fit = min_size(ACCUMULATORS / tokens, PANEL_VECTORS);
    return fit >= 16 ? 16 : fit >= 8 ? 8 : fit >= 4 ? 4 : 2;
}

INLINE void store_sum(float *to, vf sum, bool add) { v_store(to, add ? v_load(to) + sum : sum); }

/* `sums` has `width` vectors for each token. */
INLINE void store_tile(tile_size size, size_t width, const vf *sums, const slice_product *p,
                       size_t token, size_t row) {
    const size_t stride = p->sums_stride;
    const bool add = p->add;
    float *out = p->sums + token * stride + row;
    UNROLLED for (size_t t = 0; t < size.tokens; t++, out += stride) {
        UNROLLED for (size_t v = 0; v < size.vectors; v++) {
            store_sum(out + v * LANES, sums[t * width + v], add);
        }
    }
}

/* A chain takes the odd column of each two first, as x86's bf16 instruction does. */
INLINE unsigned chain_column(unsigned step) { return step ^ 1; }

/* The tile's shorter side waits in registers while the longer one goes by. */
INLINE void add_column(const format *f, tile_size size, const uint8_t *const rows[PANEL_VECTORS],
                       size_t offset, size_t column, const float *x, vf sums[][PANEL_VECTORS]) {
    vf weights[PANEL_VECTORS], inputs[FLOAT_TILE_TOKENS];
    const bool by_token = size.tokens >= size.vectors;
    UNROLLED for (size_t i = 0; i < size.tokens * size.vectors; i++) {
        const size_t t = by_token ? i / size.vectors : i % size.tokens;
        const size_t v = by_token ? i % size.vectors : i / size.tokens;
        if (t == 0) weights[v] = float_weights(f, rows[v] + offset, column);
        if (v == 0) inputs[t] = v_splat_word(x + t * slice_words(f) + column);
        sums[t][v] = accumulate_words(f, weights[v], inputs[t], true, sums[t][v]);
    }
}

INLINE void float_tile(const format *f, tile_size size, const slice_product *p, size_t token,
                       size_t row, prefetcher *lines) {
    const float *x = (const float *)p->input + token * slice_words(f);
    const size_t words = p->weights.depth / word_columns(f);
    float *out = p->sums + token * p->sums_stride + row;
    const uint8_t *first = p->weights.data + row / STRIP * p->weights.stride +
                           float_row_offset(f, size.vectors < STRIP_VECTORS ? row % STRIP : 0);
    const uint8_t *rows[PANEL_VECTORS];
    vf sums[FLOAT_TILE_TOKENS][PANEL_VECTORS];
    UNROLLED for (size_t v = 0; v < size.vectors; v++) {
        rows[v] =
            first + v / STRIP_VECTORS * p->weights.stride + float_row_offset(f, v * LANES % STRIP);
        UNROLLED for (size_t t = 0; t < size.tokens; t++) {
            sums[t][v] = (vf){0};
            if (v * LANES % STRIP == 0) __builtin_prefetch(out + t * p->sums_stride + v * LANES, 1);
        }
    }
    for (size_t word = 0; word < words;) {
        prefetch_for(lines, size.tokens * size.vectors * LANES * TILE_STEP * word_columns(f));
        if (size.tokens == FLOAT_TILE_TOKENS) { /* the next tile's inputs lie right after these */
            UNROLLED for (size_t i = 0; i < size.tokens * TILE_STEP; i += CACHE_LINE / sizeof *x) {
                __builtin_prefetch(x + size.tokens * (slice_words(f) + word) + i);
            }
        }
        const size_t end = min_size(word + TILE_STEP, words);
        ROLLED do {
            const size_t offset = word * word_columns(f) * STRIP * f->block_bytes;
            UNROLLED for (unsigned step = 0; step < 2 / word_columns(f); step++) {
                add_column(f, size, rows, offset, word_columns(f) == 2 ? 0 : chain_column(step),
                           x + word, sums);
            }
            word += 2 / word_columns(f);
        }
        while (word < end)
            ;
    }
    store_tile(size, PANEL_VECTORS, sums[0], p, token, row);
}

/* Tiles of one size, for the tokens from `first` to `end`. Gives the first row that is left. */
INLINE size_t float_tiles(const format *f, tile_size size, const slice_product *p, size_t first,
                          size_t end, size_t row, prefetcher *lines) {
    ROLLED for (; row + size.vectors * LANES <= p->weights.strips * STRIP;
                row += size.vectors * LANES) {
        ROLLED for (size_t token = first; token < end; token += size.tokens) {
            float_tile(f, size, p, token, row, lines);
        }
    }
    return row;
}

/* Strips that do not fill the widest tile go one at a time. */
INLINE void float_tiles_across(size_t tokens, const format *f, const slice_product *p, size_t first,
                               size_t end, prefetcher *lines) {
    const size_t row =
        float_tiles(f, (tile_size){tokens, tile_vectors(tokens)}, p, first, end, 0, lines);
    if (tile_vectors(tokens) > STRIP_VECTORS)
        float_tiles(f, (tile_size){tokens, STRIP_VECTORS}, p, first, end, row, lines);
}

INLINE void multiply_float_slice(const format *f, slice_product p, prefetcher *ahead) {
    const size_t rest = p.tokens % FLOAT_TILE_TOKENS;
    const size_t whole = p.tokens - rest;
    prefetcher lines = *ahead;
    if (whole) float_tiles_across(FLOAT_TILE_TOKENS, f, &p, 0, whole, &lines);
    switch (rest) {
        LITERAL_CASE(1, float_tiles_across, f, &p, whole, p.tokens, &lines);
        LITERAL_CASE(2, float_tiles_across, f, &p, whole, p.tokens, &lines);
        LITERAL_CASE(3, float_tiles_across, f, &p, whole, p.tokens, &lines);
        LITERAL_CASE(4, float_tiles_across, f, &p, whole, p.tokens, &lines);
        LITERAL_CASE(5, float_tiles_across, f, &p, whole, p.tokens, &lines);
    default: break;
    }
    keep_progress(ahead, &lines);
}

#endif
