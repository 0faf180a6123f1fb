/* One part of quantised weights times one part of int8 inputs, for a tile in registers.
 *
 * The integer sum under each scale is exact, however it is reached. The float operations that
 * follow are the same on every instruction set and for every tile, and so are the bits. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_DOTS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_DOTS_H

#include "kernels/products/int8_inputs.h"

enum {
    /* Vectors of rows that share each load of the inputs. */
    DOT_VECTORS = 2,
    /* Tokens that share each load of the weights, and hide the dot instruction's latency. */
    DOT_TOKENS = 4
};

/* All literals. */
typedef struct dot_tile {
    dot_form form;
    size_t tokens, vectors;
    bool paired;
} dot_tile;

/* A part's codes in 16 bits, for wide inputs.
 *
 * Winograd's pairing halves the multiplications, which many CPUs have only one unit for:
 *     w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
 * The last two terms each belong to one side, so they are paid for once, not for every pair of a
 * row and a token. */
typedef struct wide_codes {
    vu even[QUADS], odd[QUADS];
    vi products[2]; /* the sum of even * odd under each scale */
} wide_codes;

INLINE void widen_codes(dot_tile tile, const decoded_part *w, wide_codes *to) {
    to->products[0] = to->products[1] = (vi){0};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu codes = w->codes[quad];
        to->even[quad] = DOT_SIGNED ? (vu)((vs)((vh)codes << 8) >> 8) : codes & 0x00FF00FF;
        to->odd[quad] = DOT_SIGNED ? (vu)((vs)codes >> 8) : (vu)((vh)codes >> 8);
        if (!tile.paired) continue;
        vi *sum = &to->products[quad * tile.form.scales / QUADS];
        *sum = v_dot_halves(*sum, to->even[quad], to->odd[quad]);
    }
}

INLINE vu v_splat_from(const void *from) { return (vu)v_splat_word(from); }

INLINE void byte_dots(dot_tile tile, size_t half, const decoded_part *w, const byte_inputs *x,
                      vi dots[][DOT_VECTORS]) {
    const size_t quads = QUADS / tile.form.scales;
    UNROLLED for (size_t run = 0; run < quads / tile.form.run; run++) {
        vi partial[DOT_TOKENS][DOT_VECTORS];
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const vi start = (vi){0} + (tile.form.has_minimum ? 0 : x[t].head.centring[half]);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) { partial[t][v] = start; }
        }
        UNROLLED for (size_t i = 0; i < tile.form.run; i++) {
            const size_t quad = half * quads + run * tile.form.run + i;
            UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
                const vu inputs = v_splat_from(x[t].values + 4 * quad);
                UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                    partial[t][v] = v_dot_bytes(partial[t][v], w[v].codes[quad], inputs);
                }
            }
        }
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vi total = DOT_IN_16_BITS ? v_add_halves(partial[t][v]) : partial[t][v];
                dots[t][v] = run ? dots[t][v] + total : total;
            }
        }
    }
}

INLINE vi add_wide_quad(dot_tile tile, vi dot, const wide_codes *w, size_t quad, vu even, vu odd) {
    if (tile.paired)
        return v_dot_halves(dot, (vu)((vh)w->even[quad] + (vh)odd),
                            (vu)((vh)w->odd[quad] + (vh)even));
    return v_dot_halves(v_dot_halves(dot, w->even[quad], even), w->odd[quad], odd);
}

INLINE void wide_dots(dot_tile tile, size_t half, const wide_codes *w, const wide_inputs *x,
                      vi dots[][DOT_VECTORS]) {
    const size_t quads = QUADS / tile.form.scales;
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            dots[t][v] = (tile.paired ? x[t].paired_centring : x[t].head.centring)[half] -
                         w[v].products[half];
        }
    }
    UNROLLED for (size_t quad = half * quads; quad < (half + 1) * quads; quad++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const vu even = v_splat_from(x[t].even + 2 * quad);
            const vu odd = v_splat_from(x[t].odd + 2 * quad);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                dots[t][v] = add_wide_quad(tile, dots[t][v], &w[v], quad, even, odd);
            }
        }
    }
}

INLINE void add_to_sums(dot_tile tile, const decoded_part *w, const uint8_t *inputs,
                        vf scaled[][DOT_VECTORS], float *sums) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = (const void *)(inputs + t * input_size(tile.form));
        const vf input_scale = v_splat(x->scale);
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            vf *at = (vf *)(sums + t * PANEL + v * LANES);
            vf sum = *at;
            UNROLLED for (size_t half = 0; half < tile.form.scales * tile.form.has_minimum;
                          half++) {
                sum = v_accumulate(w[v].minimum[half], v_splat(x->sum[half]), sum);
            }
            *at = v_accumulate(scaled[t][v], input_scale, sum);
        }
    }
}

/* sums[token][row] += the part's product. The sums are aligned like vectors. */
INLINE void add_part(dot_tile tile, const decoded_part *w, const wide_codes *wide,
                     const uint8_t *inputs, float *sums) {
    vf scaled[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (size_t half = 0; half < tile.form.scales; half++) {
        vi dots[DOT_TOKENS][DOT_VECTORS];
        if (tile.form.run)
            byte_dots(tile, half, w, (const void *)inputs, dots);
        else
            wide_dots(tile, half, wide, (const void *)inputs, dots);
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vf dot = v_to_float(dots[t][v]);
                const vf scale = w[v].scale[half];
                scaled[t][v] = half ? v_accumulate(dot, scale, scaled[t][v]) : dot * scale;
            }
        }
    }
    add_to_sums(tile, w, inputs, scaled, sums);
}

#endif
