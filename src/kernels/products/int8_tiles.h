/* A decoded slice of quantised weights times int8 inputs. Each output adds its parts in order. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_TILES_H

#include "kernels/products/int8_dots.h"
#ifdef HAS_INT8_MATRICES
#include "kernels/products/int8_matrices.h"
#endif

/* The most vectors of rows that are decoded at a time. */
enum { DECODED_STRIPS = (DOT_VECTORS + STRIP_VECTORS - 1) / STRIP_VECTORS };

/* A slice of those strips, as [parts][vectors]. */
typedef struct int8_scratch {
    decoded_part decoded[SLICE / PART * DECODED_STRIPS * STRIP_VECTORS];
    paired_part paired[SLICE / PART * DECODED_STRIPS * STRIP_VECTORS]; /* for wide inputs */
} int8_scratch;

/* One tile's way along the slice. Its vectors start at `first` of the `step` that a part has. */
INLINE void int8_tile(dot_tile tile, const slice_product *p, size_t first, size_t step,
                      const uint8_t *x, float *sums, prefetcher *lines) {
    const int8_scratch *scratch = p->scratch;
    const decoded_part *w = scratch->decoded + first;
    const paired_part *paired = scratch->paired + first;
    /* With 32 registers, the sums stay in them. */
    const bool keeps = ACCUMULATORS > 16;
    vf own[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (size_t i = 0; i < keeps * tile.tokens * tile.vectors; i++) {
        const size_t t = i / tile.vectors, v = i % tile.vectors;
        own[t][v] = v_load(sums + t * PANEL + v * LANES);
    }
    ROLLED for (size_t left = p->weights.depth / PART; left > 0; left--) {
        prefetch_for(lines, tile.tokens * tile.vectors * LANES * PART);
        if (!keeps) __asm__ volatile("" : "+r"(sums)); /* or they are loaded early, and spilled */
        __asm__("" : "+r"(x));                /* or GCC keeps a pointer for each of its fields */
        if (!paired) __builtin_unreachable(); /* so that wide_dots has one form */
        add_part(tile, w, paired, x, keeps ? own[0] : (vf *)sums,
                 keeps ? DOT_VECTORS : PANEL_VECTORS);
        w += step, paired += step, x += input_size(tile.form);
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
INLINE void pass_strips(dot_form form, size_t strips, const slice_product *p, size_t strip,
                        prefetcher *ahead) {
    const size_t parts = p->weights.depth / PART, step = strips * STRIP_VECTORS;
    const uint8_t less = STARTS_FROM_ROUNDER ? stored_centre(p->weights.format->centre) : 0;
    int8_scratch *scratch = p->scratch;
    ROLLED for (size_t s = 0; s < strips; s++) {
        p->weights.decode(p->weights.data + (strip + s) * p->weights.stride, parts, less,
                          scratch->decoded + s * STRIP_VECTORS, step, ahead);
    }
    for (size_t i = 0; !form.run && i < parts * step; i++)
        pair_codes(&scratch->decoded[i], &scratch->paired[i]);
    dot_tile tile = {form, DOT_TOKENS, min_size(DOT_VECTORS, step), NULL, STARTS_FROM_ROUNDER};
    prefetcher lines = *ahead;
    const size_t token = int8_tiles(tile, p, strips, strip, 0, &lines);
    tile.tokens = 1;
    int8_tiles(tile, p, strips, strip, token, &lines);
    keep_progress(ahead, &lines);
}

INLINE void many_tokens_as(dot_form form, const slice_product *p, prefetcher *ahead) {
    const size_t step = DECODED_STRIPS;
    size_t strip = 0;
    ROLLED for (; strip + step <= p->weights.strips; strip += step) {
        pass_strips(form, step, p, strip, ahead);
    }
    for (; step > 1 && strip < p->weights.strips; strip++) pass_strips(form, 1, p, strip, ahead);
}

INLINE bool same_form(dot_form a, dot_form b) {
    return a.scales == b.scales && a.has_minimum == b.has_minimum && a.run == b.run;
}

#define OR_IS_FORM_OF(name) || (IS_KEPT(name) && same_form(form, dot_form_of(&format_##name)))

/* A form is built only if one of this build's types has it. */
INLINE bool is_built(dot_form form) { return false QUANTISED_TYPES(OR_IS_FORM_OF); }

INLINE void run_if_form_is(dot_form form, const slice_product *p, prefetcher *lines) {
#ifdef SWIGLU_TYPES
    if (!is_built(form)) return;
#endif
    if (!same_form(form, dot_form_of(p->weights.format))) return;
#ifdef HAS_INT8_MATRICES
    multiply_matrices(form, p, lines);
#else
    many_tokens_as(form, p, lines);
#endif
}

/* These are all the forms that the types have. Wide inputs come with one scale and no minimum. */
__attribute__((noinline, unused)) static void multiply_many_tokens(const slice_product *product,
                                                                   prefetcher *ahead) {
    const slice_product p = *product;
    run_if_form_is((dot_form){1, false, 8}, &p, ahead);
    run_if_form_is((dot_form){2, false, 4}, &p, ahead);
    run_if_form_is((dot_form){1, true, 8}, &p, ahead);
    run_if_form_is((dot_form){2, true, 4}, &p, ahead);
    if (!DOT_IN_16_BITS) return;
    run_if_form_is((dot_form){1, true, 4}, &p, ahead);
    run_if_form_is((dot_form){1, false, 2}, &p, ahead);
    run_if_form_is((dot_form){2, false, 2}, &p, ahead);
    run_if_form_is((dot_form){1, false, 0}, &p, ahead);
}

#endif
