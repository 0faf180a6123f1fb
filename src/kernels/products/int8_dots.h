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
    bool from_rounder;    /* the codes are centred, and the sums start from v_rounder_start */
} dot_tile;

INLINE vu v_splat_from(const void *from) { return (vu)v_splat_word(from); }

INLINE const void *inputs_of(dot_tile tile, const uint8_t *first, size_t token) {
    return first + token * token_size(tile.form);
}

INLINE void byte_dots(dot_tile tile, size_t half, const decoded_part *w, const uint8_t *inputs,
                      vi dots[][DOT_VECTORS]) {
    const size_t quads = QUADS / tile.form.scales;
    UNROLLED for (size_t run = 0; run < quads / tile.form.run; run++) {
        const size_t first = half * quads + run * tile.form.run;
        vi partial[DOT_TOKENS][DOT_VECTORS];
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const input_head *x = inputs_of(tile, inputs, t);
            const vi start =
                (vi){0} + (tile.form.has_minimum ? 0 : x->centring[first / tile.form.run]);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                partial[t][v] = tile.from_rounder ? v_rounder_start() : start;
            }
        }
        UNROLLED for (size_t i = 0; i < tile.form.run; i++) {
            const size_t quad = first + i;
            UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
                const byte_inputs *x = inputs_of(tile, inputs, t);
                UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                    partial[t][v] = v_dot_quad(partial[t][v], w[v].codes[quad], x->values, quad,
                                               tile.vectors > 1);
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
 * a row and a token. This is a part of the weights, made ready for that. */
typedef struct paired_part {
    vu even[QUADS], odd[QUADS];
    vi products;
} paired_part;

INLINE void pair_codes(const decoded_part *w, paired_part *to) {
    vi sum = {0};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu even = even_codes(w->codes[quad]), odd = odd_codes(w->codes[quad]);
        to->even[quad] = even;
        to->odd[quad] = odd;
        sum = v_dot_halves(sum, even, odd);
    }
    to->products = sum;
}

/* `paired` is null for plain products. */
INLINE void wide_dots(dot_tile tile, const decoded_part *w, const paired_part *paired,
                      const uint8_t *inputs, vi dots[][DOT_VECTORS]) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, inputs, t);
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            dots[t][v] = paired ? x->centring[1] - paired[v].products : x->centring[0] + (vi){0};
        }
    }
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const wide_inputs *x = inputs_of(tile, inputs, t);
            const vu x0 = v_splat_from(x->even + 2 * quad), x1 = v_splat_from(x->odd + 2 * quad);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vu codes = w[v].codes[quad];
                if (paired)
                    dots[t][v] = v_dot_halves(dots[t][v], (vu)((vh)paired[v].even[quad] + (vh)x1),
                                              (vu)((vh)paired[v].odd[quad] + (vh)x0));
                else
                    dots[t][v] = v_dot_halves(v_dot_halves(dots[t][v], even_codes(codes), x0),
                                              odd_codes(codes), x1);
            }
        }
    }
}

/* For one vector of wide codes that come from a table, it is cheaper to look up each code's two
 * nibbles, whose products fit 16 bits. */
INLINE void nibble_dots(dot_tile tile, const decoded_part *w, const uint8_t *inputs,
                        vi dots[][DOT_VECTORS]) {
    const vu codes = v_load_table(tile.table);
    vi low[DOT_TOKENS] = {{0}}, high[DOT_TOKENS] = {{0}};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const byte_inputs *x = inputs_of(tile, inputs, t);
            const vu values = v_splat_from(x->values + 4 * quad);
            low[t] = v_dot_bytes(low[t], v_lookup(low_nibbles(codes), w->codes[quad]), values);
            high[t] =
                v_dot_bytes(high[t], v_lookup(low_nibbles(codes >> 4), w->codes[quad]), values);
        }
    }
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, inputs, t);
        dots[t][0] = v_dot_halves(v_add_halves(low[t]) + x->centring[0], (vu)high[t],
                                  v_splat_bits(0x00100010));
    }
}

INLINE void add_to_sums(dot_tile tile, const decoded_part *w, const uint8_t *inputs,
                        vf scaled[][DOT_VECTORS], vf *sums, size_t stride) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, inputs, t);
        const vf input_scale = v_splat(x->scale);
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            vf *at = sums + t * stride + v;
            vf sum = *at;
            UNROLLED for (size_t half = 0; half < tile.form.scales * tile.form.has_minimum;
                          half++) {
                sum = v_multiply_add(w[v].minimum[half], v_splat(x->sum[half]), sum);
            }
            *at = v_multiply_add(scaled[t][v], input_scale, sum);
        }
    }
}

/* sums[token * stride + vector] += the part's product. */
INLINE void add_part(dot_tile tile, const decoded_part *w, const paired_part *paired,
                     const uint8_t *inputs, vf *sums, size_t stride) {
    vf scaled[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (size_t half = 0; half < tile.form.scales; half++) {
        vi dots[DOT_TOKENS][DOT_VECTORS];
        if (tile.table)
            nibble_dots(tile, w, inputs, dots);
        else if (tile.form.run)
            byte_dots(tile, half, w, inputs, dots);
        else
            wide_dots(tile, w, paired, inputs, dots);
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vf dot =
                    tile.from_rounder ? (vf)dots[t][v] - ROUNDER : v_to_float(dots[t][v]);
                const vf scale = w[v].scale[half];
                scaled[t][v] = half ? v_multiply_add(dot, scale, scaled[t][v]) : dot * scale;
            }
        }
    }
    add_to_sums(tile, w, inputs, scaled, sums, stride);
}

#endif
