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
    const uint8_t *table; /* if set, the codes are still indices into it */
} dot_tile;

INLINE vu v_splat_from(const void *from) { return (vu)v_splat_word(from); }

INLINE void byte_dots(dot_tile tile, size_t half, const decoded_part *w, const byte_inputs *x,
                      vi dots[][DOT_VECTORS]) {
    const size_t quads = QUADS / tile.form.scales;
    UNROLLED for (size_t run = 0; run < quads / tile.form.run; run++) {
        const size_t first = half * quads + run * tile.form.run;
        vi partial[DOT_TOKENS][DOT_VECTORS];
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const vi start =
                (vi){0} + (tile.form.has_minimum ? 0 : x[t].head.centring[first / tile.form.run]);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) { partial[t][v] = start; }
        }
        UNROLLED for (size_t i = 0; i < tile.form.run; i++) {
            const size_t quad = first + i;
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

INLINE vu even_codes(vu codes) {
    return DOT_SIGNED ? (vu)((vs)((vh)codes << 8) >> 8) : codes & 0x00FF00FF;
}
INLINE vu odd_codes(vu codes) { return DOT_SIGNED ? (vu)((vs)codes >> 8) : (vu)((vh)codes >> 8); }

/* Wide inputs take two multiplications for a quad, and many CPUs have one unit for them. Winograd's
 * pairing needs only one:
 *     w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
 * Each of the last two terms belongs to one side, so it is paid for once, and not for every pair of
 * a row and a token. This is the weights' term. */
INLINE vi pair_products(const decoded_part *w) {
    vi sum = {0};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        sum = v_dot_halves(sum, even_codes(w->codes[quad]), odd_codes(w->codes[quad]));
    }
    return sum;
}

/* `paired` has each vector's pair_products, or is null for plain products. */
INLINE void wide_dots(dot_tile tile, const decoded_part *w, const vi *paired, const wide_inputs *x,
                      vi dots[][DOT_VECTORS]) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            dots[t][v] = x[t].bytes.head.centring[paired != NULL] - (paired ? paired[v] : (vi){0});
        }
    }
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const vu x0 = v_splat_from(x[t].even + 2 * quad),
                     x1 = v_splat_from(x[t].odd + 2 * quad);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vu w0 = even_codes(w[v].codes[quad]), w1 = odd_codes(w[v].codes[quad]);
                if (paired)
                    dots[t][v] =
                        v_dot_halves(dots[t][v], (vu)((vh)w0 + (vh)x1), (vu)((vh)w1 + (vh)x0));
                else
                    dots[t][v] = v_dot_halves(v_dot_halves(dots[t][v], w0, x0), w1, x1);
            }
        }
    }
}

/* For one token and one vector of wide codes that come from a table, it is cheaper to look up each
 * code's two nibbles, whose products fit 16 bits. */
INLINE vi nibble_dot(const uint8_t *table, const decoded_part *w, const byte_inputs *x) {
    const vu codes = v_load_table(table);
    vi low = {0}, high = {0};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu inputs = v_splat_from(x->values + 4 * quad);
        low = v_dot_bytes(low, v_lookup(low_nibbles(codes), w->codes[quad]), inputs);
        high = v_dot_bytes(high, v_lookup(low_nibbles(codes >> 4), w->codes[quad]), inputs);
    }
    return v_dot_halves(v_add_halves(low) + x->head.centring[0], (vu)high,
                        v_splat_bits(0x00100010));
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
                sum = v_multiply_add(w[v].minimum[half], v_splat(x->sum[half]), sum);
            }
            *at = v_multiply_add(scaled[t][v], input_scale, sum);
        }
    }
}

/* sums[token][row] += the part's product. The sums are aligned like vectors. */
INLINE void add_part(dot_tile tile, const decoded_part *w, const vi *paired, const uint8_t *inputs,
                     float *sums) {
    vf scaled[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (size_t half = 0; half < tile.form.scales; half++) {
        vi dots[DOT_TOKENS][DOT_VECTORS];
        if (tile.table)
            dots[0][0] = nibble_dot(tile.table, w, (const void *)inputs);
        else if (tile.form.run)
            byte_dots(tile, half, w, (const void *)inputs, dots);
        else
            wide_dots(tile, w, paired, (const void *)inputs, dots);
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vf dot = v_to_float(dots[t][v]);
                const vf scale = w[v].scale[half];
                scaled[t][v] = half ? v_multiply_add(dot, scale, scaled[t][v]) : dot * scale;
            }
        }
    }
    add_to_sums(tile, w, inputs, scaled, sums);
}

#endif
