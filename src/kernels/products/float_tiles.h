/* Packed float weights times float inputs. Vectors run across rows, and each output is one FMA
 * chain over the slice, so its bits depend on neither the tile's shape nor the vector's width. */
#ifndef SWIGLU_KERNELS_PRODUCTS_FLOAT_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_FLOAT_TILES_H

#include "kernels/decoders/floats.h"
#include "kernels/prefetch.h"

enum {
    TILE_TOKENS = 6,
    MOST_VECTORS = PANEL / LANES,
    /* Input words between two rounds of prefetches. */
    TILE_STEP = 8,
    SLICE_WORDS = SLICE / WORD_COLUMNS
};

/* The widest tile that fits the registers and divides a panel. */
INLINE size_t tile_vectors(size_t tokens) {
    const size_t fit = min_size(ACCUMULATORS / tokens, MOST_VECTORS);
    return fit >= 16 ? 16 : fit >= 8 ? 8 : fit >= 4 ? 4 : 2;
}

INLINE void store_sum(float *to, vf sum, bool add) { v_store(to, add ? v_load(to) + sum : sum); }

/* A chain takes the odd column of each two first, as x86's bf16 instruction does. */
INLINE unsigned chain_column(unsigned step) { return step ^ 1; }

INLINE void two_columns(swiglu_type type, size_t tokens, const uint8_t *const rows[MOST_VECTORS],
                        size_t word, const float *x, vf sums[TILE_TOKENS][MOST_VECTORS]) {
    const size_t offset = word * WORD_COLUMNS * STRIP * format_of(type).block_bytes;
    UNROLLED for (unsigned step = 0; step < 2 / WORD_COLUMNS; step++) {
        const size_t column = WORD_COLUMNS == 2 ? 0 : chain_column(step);
        vf weights[MOST_VECTORS];
        UNROLLED for (size_t v = 0; v < tile_vectors(tokens); v++) {
            weights[v] =
                float_weights(WORD_COLUMNS == 2 ? SWIGLU_F32 : type, rows[v] + offset, column);
        }
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            const vf input = v_splat_word(x + t * SLICE_WORDS + word + column);
            UNROLLED for (size_t v = 0; v < tile_vectors(tokens); v++) {
                sums[t][v] = v_accumulate_words(weights[v], input, sums[t][v]);
            }
        }
    }
}

INLINE void float_tile(swiglu_type type, size_t tokens, const slice_product *p, size_t token,
                       size_t row, pacer *pace) {
    const size_t vectors = tile_vectors(tokens);
    const float *x = (const float *)p->input + token * SLICE_WORDS;
    const size_t words = p->depth / WORD_COLUMNS;
    float *out = p->sums + token * p->sums_stride + row;
    const uint8_t *rows[MOST_VECTORS];
    vf sums[TILE_TOKENS][MOST_VECTORS];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        rows[v] =
            strip_of_row(p, row + v * LANES) + float_row_offset(type, (row + v * LANES) % STRIP);
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            sums[t][v] = (vf){0};
            if (v * LANES % STRIP == 0) __builtin_prefetch(out + t * p->sums_stride + v * LANES, 1);
        }
    }
    for (size_t word = 0; word < words;) {
        prefetch_step(pace);
        if (tokens == TILE_TOKENS) { /* the next tile's inputs, which lie right after these */
            UNROLLED for (size_t i = 0; i < tokens * TILE_STEP; i += CACHE_LINE / sizeof *x) {
                __builtin_prefetch(x + tokens * (SLICE_WORDS + word) + i);
            }
        }
        const size_t end = min_size(word + TILE_STEP, words);
        ROLLED do {
            two_columns(type, tokens, rows, word, x, sums);
            word += 2 / WORD_COLUMNS;
        }
        while (word < end)
            ;
    }
    UNROLLED for (size_t t = 0; t < tokens; t++) {
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            store_sum(out + t * p->sums_stride + v * LANES, sums[t][v], p->add);
        }
    }
}

/* Tiles of `tokens` each, for the tokens from `first` to `end`. */
INLINE void float_tiles(size_t tokens, swiglu_type type, const slice_product *p, size_t first,
                        size_t end, pacer *pace) {
    for (size_t row = 0; row < p->strips * STRIP; row += tile_vectors(tokens) * LANES)
        for (size_t token = first; token < end; token += tokens)
            float_tile(type, tokens, p, token, row, pace);
}

INLINE size_t tiles_across(const slice_product *p, size_t tokens) {
    return tokens ? pieces(p->strips * STRIP, tile_vectors(tokens) * LANES) : 0;
}

INLINE void multiply_floats(swiglu_type type, slice_product p, prefetcher *ahead) {
    const size_t rest = p.tokens % TILE_TOKENS;
    const size_t whole = p.tokens - rest;
    const size_t tiles =
        whole / TILE_TOKENS * tiles_across(&p, TILE_TOKENS) + tiles_across(&p, rest);
    pacer pace = start_pacing(ahead, tiles * pieces(p.depth / WORD_COLUMNS, TILE_STEP));
    float_tiles(TILE_TOKENS, type, &p, 0, whole, &pace);
    switch (rest) {
        LITERAL_CASE(1, float_tiles, type, &p, whole, p.tokens, &pace);
        LITERAL_CASE(2, float_tiles, type, &p, whole, p.tokens, &pace);
        LITERAL_CASE(3, float_tiles, type, &p, whole, p.tokens, &pace);
        LITERAL_CASE(4, float_tiles, type, &p, whole, p.tokens, &pace);
        LITERAL_CASE(5, float_tiles, type, &p, whole, p.tokens, &pace);
    default: break;
    }
    stop_pacing(&pace, ahead);
}

#endif
