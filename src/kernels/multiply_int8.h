/* Products with int8 inputs. A block of weights is decoded once into registers, and the tokens run
 * past it, so one kernel serves every batch size. A block's integer sum is exact; each output then
 * adds its blocks in order, with the same float operations on every instruction set. */
#ifndef SWIGLU_KERNELS_MULTIPLY_INT8_H
#define SWIGLU_KERNELS_MULTIPLY_INT8_H

#include "formats/blocks.h"
#include "kernels/prefetch.h"

enum {
    /* Tokens in flight, to hide the dot instruction's latency. */
    DOT_TOKENS = DOT_IN_16_BITS ? 1 : 4,
    /* Tokens whose sums stay in a 32 KB L1 cache while a slice goes by. */
    RESIDENT_TOKENS = 64
};

typedef struct decoded_block {
    vu codes[QUADS];
    vu high_nibbles[QUADS]; /* where 8-bit codes would overflow 16-bit sums, they are split */
    block_scales scales;
} decoded_block;

INLINE bool splits_codes(swiglu_type type) {
    return DOT_IN_16_BITS && format_of(type).code_bits == 8;
}

/* A signed dot instruction takes 8-bit weights as they are in the file, with no centring. */
INLINE bool uses_signed_codes(swiglu_type type) {
    return DOT_SIGNED && !DOT_IN_16_BITS && format_of(type).code_bits == 8;
}

INLINE void decode_codes(swiglu_type type, packed_rows rows, decoded_block *w) {
    w->scales = scales_of(type, rows);
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        const vu codes = codes_of(type, rows, quad);
        w->codes[quad] = splits_codes(type)        ? low_nibbles(codes)
                         : uses_signed_codes(type) ? codes ^ SIGN_BITS
                                                   : codes;
        w->high_nibbles[quad] = low_nibbles(codes >> 4);
    }
}

/* How many quads a 16-bit partial sum holds: each adds up to 2 * 127 * (2^bits - 1). */
INLINE unsigned quads_per_partial(swiglu_type type) {
    return splits_codes(type) ? QUADS : 128U >> format_of(type).code_bits;
}

INLINE vu input_quad(const int8_block *x, unsigned quad) {
    uint32_t bytes;
    memcpy(&bytes, x->values + 4 * (size_t)quad, sizeof bytes);
    return v_splat_bits(bytes);
}

/* The sum of (code - centre) * input, over the whole block or one half. */
INLINE void block_dots(swiglu_type type, size_t tokens, unsigned half,
                       const decoded_block w[DOT_VECTORS], const int8_block *x,
                       vi dots[DOT_TOKENS][DOT_VECTORS]) {
    const coding how = format_of(type).coding;
    const unsigned quads = how == HALF_SCALES ? QUADS / 2 : QUADS;
    vi partial[DOT_TOKENS][DOT_VECTORS] = {0};
    vi high[DOT_TOKENS][DOT_VECTORS] = {0};
    UNROLLED for (size_t t = 0; t < tokens; t++) {
        const bool centred = how != WITH_MINIMUM && !uses_signed_codes(type);
        UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
            dots[t][v] = (vi){0} + (centred ? x[t].centring[half] : 0);
        }
    }
    UNROLLED for (unsigned i = 0; i < quads; i++) {
        const unsigned quad = half * quads + i;
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            const vu inputs = input_quad(&x[t], quad);
            UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
                if (!DOT_IN_16_BITS) {
                    dots[t][v] = v_dot_step(dots[t][v], w[v].codes[quad], inputs);
                    continue;
                }
                partial[t][v] = v_dot_step(partial[t][v], w[v].codes[quad], inputs);
                if (splits_codes(type))
                    high[t][v] = v_dot_step(high[t][v], w[v].high_nibbles[quad], inputs);
                if ((i + 1) % quads_per_partial(type) != 0) continue;
                dots[t][v] += v_dot_widen(partial[t][v], 1);
                if (splits_codes(type)) dots[t][v] += v_dot_widen(high[t][v], 16);
                partial[t][v] = (vi){0};
            }
        }
    }
}

INLINE void add_block(swiglu_type type, size_t tokens, const decoded_block w[DOT_VECTORS],
                      const int8_block *x, float *sums) {
    const coding how = format_of(type).coding;
    vf scaled[DOT_TOKENS][DOT_VECTORS];
    const unsigned halves = how == HALF_SCALES ? 2 : 1;
    UNROLLED for (unsigned half = 0; half < halves; half++) {
        vi dots[DOT_TOKENS][DOT_VECTORS];
        block_dots(type, tokens, half, w, x, dots);
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
                const vf dot = v_to_float(dots[t][v]);
                const vf scale = w[v].scales.scale[half];
                scaled[t][v] = half ? v_accumulate(dot, scale, scaled[t][v]) : dot * scale;
            }
        }
    }
    UNROLLED for (size_t t = 0; t < tokens; t++) {
        const vf input_scale = v_splat(x[t].scale);
        const vf input_sum = v_splat(how == WITH_MINIMUM ? x[t].sum : 0);
        UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
            float *at = sums + t * PANEL + v * LANES;
            vf sum = v_load(at);
            if (how == WITH_MINIMUM) sum = v_accumulate(w[v].scales.minimum, input_sum, sum);
            v_store(at, v_accumulate(scaled[t][v], input_scale, sum));
        }
    }
}

/* Where the DOT_VECTORS vectors of rows from `row` on start. */
INLINE void find_rows(const slice_product *p, size_t row, packed_rows rows[DOT_VECTORS]) {
    UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
        const size_t first = row + v * LANES;
        rows[v] = (packed_rows){strip_of_row(p, first), first % STRIP, 0};
    }
}

INLINE void decode_part(swiglu_type type, const packed_rows rows[DOT_VECTORS], unsigned part,
                        decoded_block w[DOT_VECTORS]) {
    UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
        decode_codes(type, (packed_rows){rows[v].block, rows[v].lane, part}, &w[v]);
    }
}

INLINE void to_next_block(swiglu_type type, packed_rows rows[DOT_VECTORS]) {
    UNROLLED for (size_t v = 0; v < DOT_VECTORS; v++) {
        rows[v].block += STRIP * format_of(type).packed_bytes;
    }
}

INLINE void pass_tokens(swiglu_type type, const decoded_block w[DOT_VECTORS], const int8_block *x,
                        size_t count, float *sums) {
    /* Half scales hold twice the registers for each token. */
    const size_t group = format_of(type).coding == HALF_SCALES && DOT_TOKENS > 1 ? 2 : DOT_TOKENS;
    for (; count >= group; count -= group, x += group, sums += group * PANEL) {

        add_block(type, group, w, x, sums);
    }
    for (; count > 0; count--, x++, sums += PANEL) add_block(type, 1, w, x, sums);
}

/* `count` tokens from `token` on, against the rows from `row` on. */
INLINE void many_tokens(swiglu_type type, const slice_product *p, size_t row, size_t token,
                        size_t count, pacer *pace) {
    const format f = format_of(type);
    const int8_block *x = (const int8_block *)p->input + token;
    packed_rows rows[DOT_VECTORS];
    find_rows(p, row, rows);
    for (size_t left = blocks_in(&f, p->depth); left > 0; left--, to_next_block(type, rows)) {
        ROLLED for (unsigned part = 0; part < f.block_length / BLOCK;
                    part++, x += p->block_stride) {
            decoded_block w[DOT_VECTORS];
            prefetch_step(pace);
            decode_part(type, rows, part, w);
            pass_tokens(type, w, x, count, p->sums + token * PANEL + row);
        }
    }
}

/* With one token, decoding is most of the work. Here the parts are literals, and so are the shifts
 * and offsets that follow from them; the sums stay in registers. */
INLINE void one_token(swiglu_type type, const slice_product *p, size_t row, pacer *pace) {
    const format f = format_of(type);
    const int8_block *x = p->input;
    float sums[DOT_VECTORS * LANES] = {0};
    if (p->add) memcpy(sums, p->sums + row, sizeof sums);
    packed_rows rows[DOT_VECTORS];
    find_rows(p, row, rows);
    for (size_t left = blocks_in(&f, p->depth); left > 0; left--, to_next_block(type, rows)) {
        UNROLLED for (unsigned part = 0; part < f.block_length / BLOCK;
                      part++, x += p->block_stride) {
            decoded_block w[DOT_VECTORS];
            if (part % 2 == 0) prefetch_step(pace);
            decode_part(type, rows, part, w);
            add_block(type, 1, w, x, sums);
        }
    }
    memcpy(p->sums + row, sums, sizeof sums);
}

INLINE void multiply_int8_as(swiglu_type type, slice_product p, prefetcher *ahead) {
    const size_t height = (size_t)DOT_VECTORS * LANES;
    const size_t rows = p.strips * STRIP;
    const size_t steps = p.depth / BLOCK * pieces(rows, height);
    if (p.tokens == 1) {
        pacer pace = start_pacing(ahead, format_of(type).block_length > BLOCK ? steps / 2 : steps);
        for (size_t row = 0; row < rows; row += height) one_token(type, &p, row, &pace);
        stop_pacing(&pace, ahead);
        return;
    }
    pacer pace = start_pacing(ahead, pieces(p.tokens, RESIDENT_TOKENS) * steps);
    for (size_t token = 0; token < p.tokens; token += RESIDENT_TOKENS) {
        const size_t count = min_size(RESIDENT_TOKENS, p.tokens - token);
        if (!p.add) memset(p.sums + token * PANEL, 0, count * PANEL * sizeof(float));
        for (size_t row = 0; row < rows; row += height)
            many_tokens(type, &p, row, token, count, &pace);
    }
    stop_pacing(&pace, ahead);
}

INLINE void multiply_int8(const slice_product *product, prefetcher *ahead) {
    switch (product->type) {
        QUANTISED_CASES(multiply_int8_as, *product, ahead);
    default: break;
    }
}

#endif
