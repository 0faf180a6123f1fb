/* The integer sums of (code - centre) * input under one scale, for a tile in registers. Each method
 * gives exactly the same numbers. A lane is a row, and an input is copied to every lane. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_DOTS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_DOTS_H

#include "kernels/products/int8/inputs.h"

typedef enum dot_method {
    BYTE_DOTS,    /* for forms that are not wide */
    CENTRED_DOTS, /* in their place in the tiles, on Arm's dot instruction */
    SHORT_DOTS,   /* for one vector of wide codes in registers */
    SIGNED_DOTS,  /* in their place, where the inputs can take the codes' signs */
    NIBBLE_DOTS,  /* the same if they come from a table, except on Arm */
    PAIRED_DOTS   /* for wide codes that are stored, and serve many tokens */
} dot_method;

enum {
    /* The most vectors of rows in a tile, which share each load of the inputs. */
    DOT_VECTORS = 2,
    /* The most tokens, which share each load of the weights and hide the instruction's latency. */
    DOT_TOKENS = 4
};

/* All literals. */
typedef struct dot_tile {
    int8_form form;
    dot_method method;
    size_t tokens, vectors;
    const uint8_t *table; /* for NIBBLE_DOTS */
} dot_tile;

/* A part's codes as shorts, with the sum of even * odd, for PAIRED_DOTS. */
typedef struct paired_part {
    vu even[QUADS], odd[QUADS];
    vi pair_sum;
} paired_part;

/* One part of both sides. */
typedef struct dot_operands {
    const decoded_part *weights; /* [vectors] */
    const paired_part *paired;   /* likewise, for PAIRED_DOTS */
    const uint8_t *inputs;       /* the first token's */
} dot_operands;

typedef vi tile_dots[DOT_TOKENS][DOT_VECTORS];

INLINE vu v_splat_from(const void *from) { return (vu)v_splat_word(from); }

INLINE const void *inputs_of(dot_tile tile, const uint8_t *first, size_t token) {
    return first + token * token_size(tile.form);
}

/* Adds the segment that starts at quad `first` to the partial sums. VNNI takes four cycles to give
 * a sum, so a tile that has only one sum keeps its odd quads apart. */
INLINE void add_segment(dot_tile tile, dot_operands o, size_t first, tile_dots partial) {
    const bool has_two_chains = !DOT_IN_16_BITS && !DOT_SIGNED && tile.tokens * tile.vectors == 1 &&
                                tile.form.segment_quads == QUADS;
    vi odd_quads = {0};
    UNROLLED for (size_t quad = first; quad < first + tile.form.segment_quads; quad++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const byte_inputs *x = inputs_of(tile, o.inputs, t);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                vi *sum = has_two_chains && quad % 2 ? &odd_quads : &partial[t][v];
                *sum =
                    v_dot_quad(*sum, o.weights[v].codes[quad], x->values, quad, tile.vectors > 1);
            }
        }
    }
    if (has_two_chains) partial[0][0] += odd_quads;
}

/* The dot instruction on the codes as they are. A segment's sum starts from its inputs' centring,
 * which takes the centre away at no cost. The shorts may wrap on the way, and end up right. */
INLINE void byte_dots(dot_tile tile, dot_operands o, size_t scale, tile_dots dots) {
    const size_t segments = QUADS / tile.form.scales / tile.form.segment_quads;
    UNROLLED for (size_t i = 0; i < segments; i++) {
        const size_t segment = scale * segments + i;
        tile_dots partial;
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const input_head *x = inputs_of(tile, o.inputs, t);
            const vi start = (vi){0} + (tile.form.has_minimum ? 0 : x->centring[segment]);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) { partial[t][v] = start; }
        }
        add_segment(tile, o, segment * tile.form.segment_quads, partial);
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vi total = DOT_IN_16_BITS ? v_add_shorts(partial[t][v]) : partial[t][v];
                dots[t][v] = i ? dots[t][v] + total : total;
            }
        }
    }
}

/* Arm multiplies signed codes, so the centre was taken away as they were stored. That frees the
 * sum to start from the bits of ROUNDER, and it is then a float with no conversion. */
INLINE void centred_dots(dot_tile tile, dot_operands o, size_t scale, tile_dots dots) {
    UNROLLED for (size_t i = 0; i < tile.tokens * tile.vectors; i++) {
        dots[i / tile.vectors][i % tile.vectors] = v_rounder_start();
    }
    add_segment(tile, o, scale * tile.form.segment_quads, dots);
}

INLINE vu even_codes(vu codes) {
    return DOT_SIGNED ? (vu)((vs)((vh)codes << 8) >> 8) : codes & 0x00FF00FF;
}
INLINE vu odd_codes(vu codes) { return DOT_SIGNED ? (vu)((vs)codes >> 8) : (vu)((vh)codes >> 8); }

/* A quad's even codes and its odd ones become shorts, whose products go straight to 32 bits. */
INLINE void short_dots(dot_tile tile, dot_operands o, tile_dots dots) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, o.inputs, t);
        dots[t][0] = x->centring[0] + (vi){0};
    }
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu codes = o.weights->codes[quad];
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const wide_inputs *x = inputs_of(tile, o.inputs, t);
            const vi even =
                v_dot_shorts(dots[t][0], even_codes(codes), v_splat_from(x->even + 2 * quad));
            dots[t][0] = v_dot_shorts(even, odd_codes(codes), v_splat_from(x->odd + 2 * quad));
        }
    }
}

INLINE void signed_dots(dot_tile tile, dot_operands o, tile_dots dots) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) { dots[t][0] = (vi){0}; }
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu codes = o.weights->codes[quad] ^ EACH_BYTE(128);
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const byte_inputs *x = inputs_of(tile, o.inputs, t);
            dots[t][0] =
                in_order(v_dot_signed(dots[t][0], codes, v_splat_from(x->values + 4 * quad)));
        }
    }
}

/* Here `codes` are still indices. Two lookups give a code's low nibble and its high one, whose
 * products fit the shorts, and the sum is low + 16 high. That saves a step over short_dots. */
INLINE void nibble_dots(dot_tile tile, dot_operands o, tile_dots dots) {
    const vu table = v_load_table(tile.table);
    vi low[DOT_TOKENS] = {{0}}, high[DOT_TOKENS] = {{0}};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu indices = o.weights->codes[quad];
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const byte_inputs *x = inputs_of(tile, o.inputs, t);
            const vu values = v_splat_from(x->values + 4 * quad);
            low[t] = v_dot_bytes(low[t], v_lookup(low_nibbles(table), indices), values);
            high[t] = v_dot_bytes(high[t], v_lookup(low_nibbles(table >> 4), indices), values);
        }
    }
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, o.inputs, t);
        dots[t][0] = v_dot_shorts(v_add_shorts(low[t]) + x->centring[0], (vu)high[t],
                                  v_splat_bits(0x00100010));
    }
}

INLINE void pair_codes(const decoded_part *w, paired_part *to) {
    vi sum = {0};
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        const vu even = even_codes(w->codes[quad]), odd = odd_codes(w->codes[quad]);
        to->even[quad] = even;
        to->odd[quad] = odd;
        sum = v_dot_shorts(sum, even, odd);
    }
    to->pair_sum = sum;
}

/* short_dots multiplies twice for a quad, and many CPUs have one unit for that. Winograd's pairing
 * multiplies once:
 *     w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
 * Each of the last two terms belongs to one side. So it is paid for once, by pair_codes or as the
 * inputs are rounded, and not for every pair of a row and a token. */
INLINE void paired_dots(dot_tile tile, dot_operands o, tile_dots dots) {
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, o.inputs, t);
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            dots[t][v] = x->centring[PAIRED_CENTRING] - o.paired[v].pair_sum;
        }
    }
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            const wide_inputs *x = inputs_of(tile, o.inputs, t);
            const vu x0 = v_splat_from(x->even + 2 * quad), x1 = v_splat_from(x->odd + 2 * quad);
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                dots[t][v] = v_dot_shorts(dots[t][v], (vu)((vh)o.paired[v].even[quad] + (vh)x1),
                                          (vu)((vh)o.paired[v].odd[quad] + (vh)x0));
            }
        }
    }
}

/* `scale` counts the part's scales. A wide form has only one. */
INLINE void find_dots(dot_tile tile, dot_operands o, size_t scale, tile_dots dots) {
    switch (tile.method) {
    case BYTE_DOTS: byte_dots(tile, o, scale, dots); break;
    case CENTRED_DOTS: centred_dots(tile, o, scale, dots); break;
    case SHORT_DOTS: short_dots(tile, o, dots); break;
    case SIGNED_DOTS: signed_dots(tile, o, dots); break;
    case NIBBLE_DOTS: nibble_dots(tile, o, dots); break;
    case PAIRED_DOTS: paired_dots(tile, o, dots); break;
    }
}

INLINE vf dot_as_float(dot_tile tile, vi dot) {
    return tile.method == CENTRED_DOTS ? (vf)dot - ROUNDER : v_to_float(dot);
}

#endif
