/* INT8_TILES: many tokens. A slice of some strips is decoded into scratch memory once, and then
 * each tile of tokens goes along it. The type matters only to the decoder, so this is built for
 * each form. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_TILES_H

#include "kernels/products/int8/part.h"

/* Enough strips to fill a tile's vectors. */
enum { DECODED_STRIPS = (DOT_VECTORS + STRIP_VECTORS - 1) / STRIP_VECTORS };

/* A slice of those strips, as [parts][vectors]. */
typedef struct int8_scratch {
    decoded_part decoded[SLICE / PART * DECODED_STRIPS * STRIP_VECTORS];
    paired_part paired[SLICE / PART * DECODED_STRIPS * STRIP_VECTORS]; /* for PAIRED_DOTS */
} int8_scratch;

/* One tile's way along the slice. Its vectors start at `first` of the `step` that a part has. */
INLINE void int8_tile(dot_tile tile, const slice_product *p, size_t first, size_t step,
                      const uint8_t *x, float *sums, prefetcher *lines) {
    const int8_scratch *scratch = p->scratch;
    dot_operands o = {scratch->decoded + first, scratch->paired + first, x};
    /* The float sums stay in registers if those can hold them beside the integer ones. */
    const bool keeps = 2 * DOT_TOKENS * DOT_VECTORS <= ACCUMULATORS;
    vf own[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (size_t i = 0; i < keeps * tile.tokens * tile.vectors; i++) {
        const size_t t = i / tile.vectors, v = i % tile.vectors;
        own[t][v] = v_load(sums + t * PANEL + v * LANES);
    }
    ROLLED for (size_t left = p->weights.depth / PART; left > 0; left--) {
        prefetch_for(lines, tile.tokens * tile.vectors * LANES * PART);
        if (!keeps) __asm__ volatile("" : "+r"(sums)); /* or they are loaded early, and spilled */
        __asm__("" : "+r"(o.inputs)); /* or GCC keeps a pointer for each of their fields */
        add_part(tile, o, keeps ? own[0] : (vf *)sums, keeps ? DOT_VECTORS : PANEL_VECTORS);
        o.weights += step;
        o.paired += step;
        o.inputs += input_size(tile.form);
    }
    UNROLLED for (size_t i = 0; i < keeps * tile.tokens * tile.vectors; i++) {
        const size_t t = i / tile.vectors, v = i % tile.vectors;
        v_store(sums + t * PANEL + v * LANES, own[t][v]);
    }
}

/* Tiles of one size from `token` on. Gives the first token that is left. */
INLINE size_t int8_tiles(dot_tile tile, const slice_product *p, size_t strips, size_t strip,
                         size_t token, prefetcher *lines) {
    const size_t step = strips * STRIP_VECTORS;
    ROLLED for (; token + tile.tokens <= p->tokens; token += tile.tokens) {
        ROLLED for (size_t v = 0; v < step; v += tile.vectors) {
            int8_tile(tile, p, v, step, inputs_of(tile, p->input, token),
                      p->sums + token * PANEL + strip * STRIP + v * LANES, lines);
        }
    }
    return token;
}

/* Every token against `strips` strips from `strip` on. */
INLINE void pass_strips(int8_form form, size_t strips, const slice_product *p, size_t strip,
                        prefetcher *ahead) {
    const size_t parts = p->weights.depth / PART, step = strips * STRIP_VECTORS;
    const dot_method method = form.is_wide          ? PAIRED_DOTS
                              : STARTS_FROM_ROUNDER ? CENTRED_DOTS
                                                    : BYTE_DOTS;
    const uint8_t less = method == CENTRED_DOTS ? stored_centre(p->weights.format->centre) : 0;
    int8_scratch *scratch = p->scratch;
    ROLLED for (size_t s = 0; s < strips; s++) {
        p->weights.decode(p->weights.data + (strip + s) * p->weights.stride, parts, less,
                          scratch->decoded + s * STRIP_VECTORS, step, ahead);
    }
    for (size_t i = 0; method == PAIRED_DOTS && i < parts * step; i++)
        pair_codes(&scratch->decoded[i], &scratch->paired[i]);
    dot_tile tile = {form, method, .tokens = DOT_TOKENS, .vectors = min_size(DOT_VECTORS, step)};
    prefetcher lines = *ahead;
    const size_t token = int8_tiles(tile, p, strips, strip, 0, &lines);
    tile.tokens = 1;
    int8_tiles(tile, p, strips, strip, token, &lines);
    keep_progress(ahead, &lines);
}

INLINE void multiply_int8_tiles(int8_form form, slice_product p, prefetcher *ahead) {
    size_t strip = 0;
    ROLLED for (; strip + DECODED_STRIPS <= p.weights.strips; strip += DECODED_STRIPS) {
        pass_strips(form, DECODED_STRIPS, &p, strip, ahead);
    }
    for (; DECODED_STRIPS > 1 && strip < p.weights.strips; strip++)
        pass_strips(form, 1, &p, strip, ahead);
}

#endif
