/* COMPRESSED_TILES: compressed weights times some tokens. The weights are expanded in registers,
 * and each output is the FMA chain that a float tile would make of them. */
#ifndef SWIGLU_KERNELS_PRODUCTS_COMPRESSED_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_COMPRESSED_TILES_H

#include "kernels/compression.h"
#include "kernels/products/float_tiles.h"

/* Two vectors of rows take a third of the accumulators for expanding. */
enum { COMPRESSED_TILE_TOKENS = ACCUMULATORS / 3, COMPRESSED_VECTORS = 4 };

/* Two columns of each vector, in the form of a plain strip's plane. */
INLINE void add_pairs(const format *f, tile_size size, vu pairs[][2], size_t which, const float *x,
                      vf sums[][COMPRESSED_VECTORS]) {
    UNROLLED for (unsigned step = 0; step < 2 / word_columns(f); step++) {
        const size_t column = word_columns(f) == 2 ? 0 : chain_column(step);
        vf weights[COMPRESSED_VECTORS], inputs[COMPRESSED_TILE_TOKENS];
        const bool by_token = size.tokens > size.vectors;
        UNROLLED for (size_t i = 0; i < size.tokens * size.vectors; i++) {
            const size_t t = by_token ? i / size.vectors : i % size.tokens;
            const size_t v = by_token ? i % size.vectors : i / size.tokens;
            if (t == 0) weights[v] = column_of_pair(f, pairs[v][which], column);
            if (v == 0) inputs[t] = v_splat_word(x + t * slice_words(f) + column);
            sums[t][v] = accumulate_words(f, weights[v], inputs[t], true, sums[t][v]);
        }
    }
}

/* Where a tile's first vector lies: compressed, and in the scratch memory as a plain strip. */
typedef struct compressed_rows {
    const uint8_t *head, *plain;
    size_t stride;
} compressed_rows;

INLINE const compressed_strip *head_of(compressed_rows rows, size_t vector) {
    return (const void *)(rows.head + vector / STRIP_VECTORS * rows.stride);
}

/* Replaces the expanded sides of a band that has patches. */
INLINE void take_patched(compressed_rows rows, size_t vectors, size_t side, vu pairs[][2]) {
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        if (!(head_of(rows, v)->patched_bands >> side / 2 & 1)) continue;
        const uint8_t *planes = rows.plain + v / STRIP_VECTORS * strip_bytes(&format_BF16, SLICE) +
                                v % STRIP_VECTORS * sizeof(vu) + 2 * side * PAIR_PLANE;
        pairs[v][0] = v_load_bits(planes);
        pairs[v][1] = v_load_bits(planes + PAIR_PLANE);
    }
}

INLINE void compressed_tile(const format *f, tile_size size, const slice_product *p, size_t token,
                            size_t row, prefetcher *lines) {
    const size_t lane = size.vectors < STRIP_VECTORS ? row % STRIP : 0;
    const uint8_t *head = p->weights.data + row / STRIP * p->weights.stride;
    const compressed_rows rows = {head,
                                  (const uint8_t *)p->scratch +
                                      row / STRIP * strip_bytes(&format_BF16, SLICE) + 4 * lane,
                                  p->weights.stride};
    const float *x = (const float *)p->input + token * slice_words(f);
    vu tables[COMPRESSED_VECTORS];
    uint32_t patched = 0;
    vf sums[COMPRESSED_TILE_TOKENS][COMPRESSED_VECTORS];
    UNROLLED for (size_t v = 0; v < size.vectors; v++) {
        tables[v] = v_load_table(head_of(rows, v)->high_bytes);
        patched |= head_of(rows, v)->patched_bands;
        UNROLLED for (size_t t = 0; t < size.tokens; t++) { sums[t][v] = (vf){0}; }
    }
    const uint8_t *units = head + sizeof(compressed_strip) + lane / LANES * UNIT_BYTES;
    const size_t sides = 2 * pieces(p->weights.depth, BAND_COLUMNS);
    ROLLED for (size_t side = 0; side < sides; side++) {
        prefetch_for(lines,
                     (size.tokens + EXPANDING_WORK) * size.vectors * LANES * BAND_COLUMNS / 2);
        vu pairs[COMPRESSED_VECTORS][2];
        UNROLLED for (size_t v = 0; v < size.vectors; v++) {
            const size_t offset = v / STRIP_VECTORS * rows.stride + v % STRIP_VECTORS * UNIT_BYTES;
            expand_side(units + offset, tables[v], side % 2, pairs[v]);
        }
        if (__builtin_expect(patched & 1, 0)) take_patched(rows, size.vectors, side, pairs);
        UNROLLED for (size_t which = 0; which < 2; which++, x += 2 / word_columns(f)) {
            add_pairs(f, size, pairs, which, x, sums);
        }
        units += side % 2 * BAND_BYTES;
        patched >>= side % 2;
    }
    store_tile(size, COMPRESSED_VECTORS, sums[0], p, token, row);
}

INLINE void compressed_tiles(size_t tokens, const format *f, const slice_product *p, size_t token,
                             prefetcher *lines) {
    if (tokens > COMPRESSED_TILE_TOKENS) return;
    const size_t vectors =
        (tokens + 2) * COMPRESSED_VECTORS <= ACCUMULATORS ? COMPRESSED_VECTORS : 2;
    ROLLED for (size_t row = 0; row < p->weights.strips * STRIP; row += vectors * LANES) {
        compressed_tile(f, (tile_size){tokens, vectors}, p, token, row, lines);
    }
}

/* For a whole panel, whose patched bands are expanded in the scratch memory. */
INLINE void multiply_compressed(const format *f, const slice_product *p, prefetcher *ahead) {
    prefetcher lines = *ahead;
    for (size_t token = 0, left = pieces(p->tokens, COMPRESSED_TILE_TOKENS); left > 0; left--) {
        const size_t tokens = (p->tokens - token) / left;
        switch (tokens) {
            LITERAL_CASE(1, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(2, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(3, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(4, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(5, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(6, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(7, compressed_tiles, f, p, token, &lines);
            LITERAL_CASE(8, compressed_tiles, f, p, token, &lines);
        default: break;
        }
        token += tokens;
    }
    keep_progress(ahead, &lines);
}

#endif
