/* One block of quantised weights times one block of int8 inputs, for a tile in registers. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_DOTS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_DOTS_H

#include "kernels/decoders/blocks.h"

enum {
    /* Vectors of rows that share each load of the inputs. */
    DOT_VECTORS = 2,
    /* Tokens in flight, to hide the dot instruction's latency. */
    DOT_TOKENS = DOT_IN_16_BITS ? 1 : 4
};

/* All literals. */
typedef struct dot_tile {
    swiglu_type type;
    size_t tokens, vectors;
} dot_tile;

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

INLINE void decode_part(dot_tile tile, const packed_rows *rows, unsigned part, decoded_block *w) {
    UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
        const packed_rows at = {rows[v].block, rows[v].lane, part};
        w[v].scales = scales_of(tile.type, at);
        UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
            const vu codes = codes_of(tile.type, at, quad);
            w[v].codes[quad] = splits_codes(tile.type) ? low_nibbles(codes) : codes;
            if (uses_signed_codes(tile.type)) w[v].codes[quad] ^= SIGN_BITS;
            w[v].high_nibbles[quad] = low_nibbles(codes >> 4);
        }
    }
}

INLINE void start_dots(dot_tile tile, unsigned half, const int8_block *x, vi dots[][DOT_VECTORS]) {
    const bool centred =
        format_of(tile.type).coding != WITH_MINIMUM && !uses_signed_codes(tile.type);
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            dots[t][v] = (vi){0} + (centred ? x[t].centring[half] : 0);
        }
    }
}

/* A dot on its way through 16-bit sums. */
typedef struct partial_dot {
    vi low, high;
} partial_dot;

INLINE vi add_quad(swiglu_type type, const decoded_block *w, unsigned quad, bool is_last, vu inputs,
                   partial_dot *partial, vi dot) {
    if (!DOT_IN_16_BITS) return v_dot_step(dot, w->codes[quad], inputs);
    partial->low = v_dot_step(partial->low, w->codes[quad], inputs);
    if (splits_codes(type))
        partial->high = v_dot_step(partial->high, w->high_nibbles[quad], inputs);
    /* Each quad adds up to 2 * 127 * (2^bits - 1). */
    const unsigned quads_that_fit = splits_codes(type) ? QUADS : 128U >> format_of(type).code_bits;
    if (!is_last && (quad + 1) % quads_that_fit != 0) return dot;
    dot += v_dot_widen(partial->low, 1);
    if (splits_codes(type)) dot += v_dot_widen(partial->high, 16);
    *partial = (partial_dot){0};
    return dot;
}

/* Adds code * input over `quads` quads from `first` on. */
INLINE void add_dots(dot_tile tile, unsigned first, unsigned quads, const decoded_block *w,
                     const int8_block *x, vi dots[][DOT_VECTORS]) {
    partial_dot partial[DOT_TOKENS][DOT_VECTORS] = {0};
    UNROLLED for (unsigned i = 0; i < quads; i++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            uint32_t inputs;
            memcpy(&inputs, x[t].values + 4 * (size_t)(first + i), sizeof inputs);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                dots[t][v] = add_quad(tile.type, &w[v], first + i, i + 1 == quads,
                                      v_splat_bits(inputs), &partial[t][v], dots[t][v]);
            }
        }
    }
}

INLINE void scale_dots(dot_tile tile, unsigned half, const decoded_block *w, vi dots[][DOT_VECTORS],
                       vf scaled[][DOT_VECTORS]) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            const vf dot = v_to_float(dots[t][v]);
            const vf scale = w[v].scales.scale[half];
            scaled[t][v] = half ? v_accumulate(dot, scale, scaled[t][v]) : dot * scale;
        }
    }
}

INLINE void add_to_sums(dot_tile tile, const decoded_block *w, const int8_block *x,
                        vf scaled[][DOT_VECTORS], float *sums) {
    const bool with_minimum = format_of(tile.type).coding == WITH_MINIMUM;
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const vf input_scale = v_splat(x[t].scale);
        const vf input_sum = v_splat(with_minimum ? x[t].sum : 0);
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            float *at = sums + t * PANEL + v * LANES;
            vf sum = v_load(at);
            if (with_minimum) sum = v_accumulate(w[v].scales.minimum, input_sum, sum);
            v_store(at, v_accumulate(scaled[t][v], input_scale, sum));
        }
    }
}

/* sums[token][row] += the block's product. */
INLINE void add_block(dot_tile tile, const decoded_block *w, const int8_block *x, float *sums) {
    const unsigned halves = format_of(tile.type).coding == HALF_SCALES ? 2 : 1;
    vf scaled[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (unsigned half = 0; half < halves; half++) {
        vi dots[DOT_TOKENS][DOT_VECTORS];
        start_dots(tile, half, x, dots);
        add_dots(tile, half * QUADS / 2, QUADS / halves, w, x, dots);
        scale_dots(tile, half, w, dots, scaled);
    }
    add_to_sums(tile, w, x, scaled, sums);
}

#endif
