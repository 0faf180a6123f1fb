/* DECODED_TILES: quantised weights of any type times some f32 tokens. The weights go from their
 * codes to floats in registers, and each output is the FMA chain that a float tile would make of
 * them. */
#ifndef SWIGLU_KERNELS_PRODUCTS_DECODED_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_DECODED_TILES_H

#include "kernels/products/float_tiles.h"
#include "kernels/strips.h"

enum {
    /* For two vectors of rows, each of which also holds a scale and a minimum in registers. */
    DECODED_TILE_TOKENS = ACCUMULATORS / 2 - 1 < 8 ? ACCUMULATORS / 2 - 1 : 8,
    DECODED_VECTORS = 4
};

INLINE void add_half_part(tile_size size, bool has_minimum, size_t own, const decoded_part *w,
                          size_t half, const float *x, vf sums[][DECODED_VECTORS]) {
    vf scales[DECODED_VECTORS], minimums[DECODED_VECTORS];
    UNROLLED for (size_t v = 0; v < size.vectors; v++) {
        scales[v] = w[v].scale[own];
        if (has_minimum) minimums[v] = w[v].minimum[own];
    }
    ROLLED for (size_t quad = half * QUADS / 2; quad < (half + 1) * QUADS / 2; quad++) {
        UNROLLED for (unsigned step = 0; step < 4; step++) {
            const size_t byte = chain_column(step);
            vf weights[DECODED_VECTORS];
            UNROLLED for (size_t v = 0; v < size.vectors; v++) {
                weights[v] =
                    weight_of(&w[v], quad, byte, scales[v], has_minimum ? &minimums[v] : NULL);
            }
            UNROLLED for (size_t t = 0; t < size.tokens; t++) {
                const vf input = v_splat(x[t * SLICE + 4 * quad + byte]);
                UNROLLED for (size_t v = 0; v < size.vectors; v++) {
                    sums[t][v] = v_accumulate_splat(weights[v], input, sums[t][v]);
                }
            }
        }
    }
}

/* Some strips' slice, decoded as [parts][vectors], and the tokens that go past it next. */
typedef struct decoded_pass {
    const slice_product *product;
    size_t strip, vectors;
    size_t token, tokens;
} decoded_pass;

INLINE void decoded_tile(tile_size size, decoded_pass pass, size_t vector, prefetcher *lines) {
    const slice_product *p = pass.product;
    const format f = *p->weights.format;
    const decoded_part *w = (const decoded_part *)p->scratch + vector;
    const float *x = (const float *)p->input + pass.token * SLICE;
    vf sums[DECODED_TILE_TOKENS][DECODED_VECTORS];
    UNROLLED for (size_t i = 0; i < size.tokens * size.vectors; i++) {
        sums[i / size.vectors][i % size.vectors] = (vf){0};
    }
    ROLLED for (size_t i = 0; i < p->weights.depth / (PART / 2); i++) {
        prefetch_for(lines, (size.tokens + WIDENING_WORK) * size.vectors * LANES * PART / 2);
        const decoded_part *part = w + i / 2 * pass.vectors;
        if (f.has_minimum)
            add_half_part(size, true, scale_of_half(&f, i % 2), part, i % 2, x + i / 2 * PART,
                          sums);
        else
            add_half_part(size, false, scale_of_half(&f, i % 2), part, i % 2, x + i / 2 * PART,
                          sums);
    }
    store_tile(size, DECODED_VECTORS, sums[0], p, pass.token, pass.strip * STRIP + vector * LANES);
}

/* Enough vectors to hide the FMA's latency, if they fit the registers. */
INLINE size_t decoded_vectors(size_t tokens) {
    return (tokens + 2) * DECODED_VECTORS <= ACCUMULATORS ? DECODED_VECTORS : 2;
}

INLINE void wide_decoded_tiles(size_t tokens, decoded_pass pass, prefetcher *lines) {
    if (tokens > DECODED_TILE_TOKENS) return;
    ROLLED for (size_t v = 0; v < pass.vectors; v += decoded_vectors(tokens)) {
        decoded_tile((tile_size){tokens, decoded_vectors(tokens)}, pass, v, lines);
    }
}

/* For a strip that is left over. */
INLINE void narrow_decoded_tiles(decoded_pass pass, prefetcher *lines) {
    const size_t end = pass.token + pass.tokens;
    ROLLED for (; pass.token + 4 <= end; pass.token += 4) {
        decoded_tile((tile_size){4, STRIP_VECTORS}, pass, 0, lines);
    }
    ROLLED for (; pass.token < end; pass.token++) {
        decoded_tile((tile_size){1, STRIP_VECTORS}, pass, 0, lines);
    }
}

__attribute__((noinline, unused)) static void make_wide_pass(decoded_pass pass, prefetcher *ahead) {
    prefetcher lines = *ahead;
    switch (pass.tokens) {
        LITERAL_CASE(1, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(2, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(3, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(4, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(5, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(6, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(7, wide_decoded_tiles, pass, &lines);
        LITERAL_CASE(8, wide_decoded_tiles, pass, &lines);
    default: break;
    }
    keep_progress(ahead, &lines);
}

static inline void multiply_decoded(const slice_product *p, prefetcher *ahead) {
    const size_t passes = pieces(p->tokens, DECODED_TILE_TOKENS);
    const size_t wanted = pieces(decoded_vectors(p->tokens / passes), STRIP_VECTORS);
    for (size_t strip = 0, strips; strip < p->weights.strips; strip += strips) {
        strips = strip + wanted <= p->weights.strips ? wanted : 1;
        decoded_pass pass = {p, strip, strips * STRIP_VECTORS, 0, 0};
        for (size_t s = 0; s < strips; s++)
            decode_signed(&p->weights, strip + s, (decoded_part *)p->scratch + s * STRIP_VECTORS,
                          pass.vectors, ahead);
        for (size_t left = passes; left > 0; left--, pass.token += pass.tokens) {
            pass.tokens = (p->tokens - pass.token) / left;
            if (LANES > 4 && pass.vectors < decoded_vectors(pass.tokens))
                narrow_decoded_tiles(pass, ahead);
            else
                make_wide_pass(pass, ahead);
        }
    }
}

#endif
