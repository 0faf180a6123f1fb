/* A slice of quantised weights times int8 inputs. Each output adds its parts in order. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_TILES_H

#include "kernels/products/int8_dots.h"

/* Adds one block of LANES rows to their sums, and gives the inputs of the next. */
INLINE const uint8_t *add_block(const format *f, decoder *decode, const uint8_t *block, size_t lane,
                                const uint8_t *x, size_t input_tokens, vf *sum, prefetcher *lines) {
    const dot_tile tile = {dot_form_of(f), 1, 1,
                           dot_form_of(f).run || DOT_SIGNED ? NULL : f->table};
    ROLLED for (size_t first = 0; first < f->block_length / PART; first += f->period) {
        UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
            if (phase % 2 == 0)
                prefetch_for(lines, min_size(f->period, 2) * PART * LANES * (1 + DECODING_WORK));
            decoded_part w;
            const packed_part at = {block, lane, first + phase, phase};
            if (tile.table)
                decode(at, &w);
            else
                decode_part(f, decode, at, &w);
            add_part(tile, &w, NULL, x, (float *)sum);
            x += input_tokens * input_size(tile.form);
        }
    }
    return x;
}

/* With one token, decoding is most of the work, so this is built for each type. The codes never
 * leave the registers. */
INLINE void multiply_one_token(const format *f, decoder *decode, slice_product p,
                               prefetcher *ahead) {
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < p.weights.strips * STRIP; row += LANES) {
        const uint8_t *block = p.weights.data + row / STRIP * p.weights.stride;
        const uint8_t *x = p.input;
        vf sum = p.add ? v_load(p.sums + row) : (vf){0};
        ROLLED for (size_t left = blocks_in(f, p.weights.depth); left > 0; left--) {
            x = add_block(f, decode, block, row % STRIP, x, p.input_tokens, &sum, &lines);
            block += STRIP * f->packed_bytes;
        }
        v_store(p.sums + row, sum);
    }
    *ahead = lines;
}

/* The same for a strip of the caller's rows, over any depth, where a block is one part. Each is
 * packed and used at once, so it too stays in registers. */
INLINE void multiply_in_place(const format *f, packer *pack, decoder *decode, strip_source source,
                              const void *input, float *sums, prefetcher *ahead) {
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < STRIP; row += LANES) {
        _Alignas(CACHE_LINE) uint8_t block[STRIP * 2 * PART];
        packing p = start_packing(f, &source, row, block, 0);
        const uint8_t *x = input;
        vf sum = {0};
        ROLLED for (size_t left = source.depth / PART; left > 0; left--) {
            pack(p);
            to_next_block(f, &source, &p);
            x = add_block(f, decode, block, 0, x, 1, &sum, &lines);
        }
        v_store(sums + row, sum);
    }
    *ahead = lines;
}

/* Tokens whose sums stay in a 32 KB L1 cache while a slice goes by. */
enum { RESIDENT_TOKENS = 64 };

/* The tokens run past one decoded part of `tile.vectors` vectors. */
INLINE void pass_tokens(dot_tile tile, const decoded_part *decoded, const uint8_t *x, size_t count,
                        float *sums) {
    /* With 32 registers, a copy that nothing else can reach stays in them. */
    decoded_part own[DOT_VECTORS];
    vi products[DOT_VECTORS];
    const bool keeps = ACCUMULATORS > 16 && tile.form.run;
    const bool pairs = !tile.form.run && count >= tile.tokens;
    UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
        if (keeps) own[v] = decoded[v];
        if (pairs) products[v] = pair_products(&decoded[v]);
    }
    const decoded_part *w = keeps ? own : decoded;
    const size_t size = input_size(tile.form);
    ROLLED for (; count >= tile.tokens; count -= tile.tokens) {
        if (!keeps) __asm__ volatile("" : "+r"(w)); /* or the codes are loaded early, and spilled */
        add_part(tile, w, products, x, sums);
        x += tile.tokens * size;
        sums += tile.tokens * PANEL;
    }
    if (tile.tokens > 2 && count >= 2) {
        add_part((dot_tile){tile.form, 2, tile.vectors, NULL}, w, NULL, x, sums);
        count -= 2, x += 2 * size, sums += (size_t)2 * PANEL;
    }
    tile.tokens = 1;
    if (!keeps) __asm__ volatile("" : "+r"(w));
    if (count) add_part(tile, w, NULL, x, sums);
}

/* `count` tokens from `token` on, against `strips` strips from `strip` on. */
INLINE void pass_strips(dot_form form, size_t strips, const slice_product *p, size_t strip,
                        size_t token, size_t count, prefetcher *lines) {
    /* A second scale or a second run holds twice the registers for each token. */
    const dot_tile tile = {form, form.run % QUADS ? DOT_TOKENS / 2 : DOT_TOKENS,
                           min_size(DOT_VECTORS, strips * STRIP_VECTORS), NULL};
    const uint8_t *x = (const uint8_t *)p->input + token * input_size(form);
    const size_t parts = p->weights.depth / PART, step = strips * STRIP_VECTORS;
    decoded_part *decoded = p->scratch;
    UNROLLED for (size_t s = 0; s < strips; s++) {
        p->weights.decode(p->weights.data + (strip + s) * p->weights.stride, parts, 0,
                          decoded + s * STRIP_VECTORS, step, lines);
    }
    ROLLED for (size_t part = 0; part < parts; part++, decoded += step) {
        prefetch_for(lines, count * strips * STRIP * PART);
        ROLLED for (size_t v = 0; v < step; v += tile.vectors) {
            pass_tokens(tile, decoded + v, x, count,
                        p->sums + token * PANEL + strip * STRIP + v * LANES);
        }
        x += p->input_tokens * input_size(form);
    }
}

INLINE void many_tokens_as(dot_form form, const slice_product *p, prefetcher *lines) {
    const size_t step = pieces(DOT_VECTORS, STRIP_VECTORS);
    for (size_t token = 0; token < p->tokens; token += RESIDENT_TOKENS) {
        const size_t count = min_size(RESIDENT_TOKENS, p->tokens - token);
        if (!p->add) memset(p->sums + token * PANEL, 0, count * PANEL * sizeof(float));
        size_t strip = 0;
        ROLLED for (; strip + step <= p->weights.strips; strip += step) {
            pass_strips(form, step, p, strip, token, count, lines);
        }
        if (step > 1 && strip < p->weights.strips)
            pass_strips(form, 1, p, strip, token, count, lines);
    }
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
    if (same_form(form, dot_form_of(p->weights.format))) many_tokens_as(form, p, lines);
}

/* These are all the forms that the types have. Wide inputs come with one scale and no minimum. */
static inline void multiply_many_tokens(const slice_product *product, prefetcher *ahead) {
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
