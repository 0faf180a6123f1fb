/* Quantised weights of any type times a few f32 tokens. The weights go from their codes to floats
 * in registers, and each output is the FMA chain that a float tile would make of them. */
#ifndef SWIGLU_KERNELS_PRODUCTS_DECODED_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_DECODED_TILES_H

#include "kernels/products/float_tiles.h"
#include "kernels/strips.h"

/* Each vector of rows also holds a scale and a minimum in registers. */
enum { DECODED_TILE_TOKENS = 5, DECODED_VECTORS = 4 };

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
                    sums[t][v] = v_accumulate(weights[v], input, sums[t][v]);
                }
            }
        }
    }
}

/* Gives the first strip that is left. */
INLINE size_t decoded_tiles(tile_size size, const slice_product *p, size_t strip,
                            prefetcher *lines) {
    const format f = *p->weights.format;
    const size_t strips = size.vectors / STRIP_VECTORS;
    const size_t parts = p->weights.depth / PART;
    decoded_part *decoded = p->scratch;
    ROLLED for (; strip + strips <= p->weights.strips; strip += strips) {
        ROLLED for (size_t s = 0; s < strips; s++) {
            decode_signed(&p->weights, strip + s, decoded + s * STRIP_VECTORS, size.vectors, lines);
        }
        vf sums[DECODED_TILE_TOKENS][DECODED_VECTORS];
        UNROLLED for (size_t i = 0; i < size.tokens * size.vectors; i++) {
            sums[i / size.vectors][i % size.vectors] = (vf){0};
        }
        ROLLED for (size_t i = 0; i < 2 * parts; i++) {
            prefetch_for(lines, (size.tokens + WIDENING_WORK) * strips * STRIP * PART / 2);
            const float *x = (const float *)p->input + i / 2 * PART;
            if (f.has_minimum)
                add_half_part(size, true, scale_of_half(&f, i % 2), decoded + i / 2 * size.vectors,
                              i % 2, x, sums);
            else
                add_half_part(size, false, scale_of_half(&f, i % 2), decoded + i / 2 * size.vectors,
                              i % 2, x, sums);
        }
        UNROLLED for (size_t t = 0; t < size.tokens; t++) {
            UNROLLED for (size_t v = 0; v < size.vectors; v++) {
                store_sum(p->sums + t * p->sums_stride + strip * STRIP + v * LANES, sums[t][v],
                          p->add);
            }
        }
    }
    return strip;
}

INLINE void decoded_tiles_across(size_t tokens, const slice_product *p, prefetcher *lines) {
    const size_t fitting = (tokens + 2) * DECODED_VECTORS <= ACCUMULATORS ? DECODED_VECTORS : 2;
    const size_t vectors = max_size(fitting, STRIP_VECTORS);
    const size_t strip = decoded_tiles((tile_size){tokens, vectors}, p, 0, lines);
    if (vectors > STRIP_VECTORS) decoded_tiles((tile_size){tokens, STRIP_VECTORS}, p, strip, lines);
}

static inline void multiply_decoded(const slice_product *product, prefetcher *ahead) {
    const slice_product p = *product;
    switch (p.tokens) {
        LITERAL_CASE(1, decoded_tiles_across, &p, ahead);
        LITERAL_CASE(2, decoded_tiles_across, &p, ahead);
        LITERAL_CASE(3, decoded_tiles_across, &p, ahead);
        LITERAL_CASE(4, decoded_tiles_across, &p, ahead);
        LITERAL_CASE(5, decoded_tiles_across, &p, ahead);
    default: break;
    }
}

#endif
