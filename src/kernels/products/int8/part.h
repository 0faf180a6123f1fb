/* One turn of plain_int8_output's outer loop, for a tile of rows and tokens in registers. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_PART_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_PART_H

#include "kernels/products/int8/dots.h"

/* For codes that go straight from the decoder to the dot instruction. */
INLINE dot_tile register_tile(const format *f, size_t tokens, size_t vectors) {
    const int8_form form = form_of(f);
    const dot_method wide = f->table && !DOT_SIGNED ? NIBBLE_DOTS
                            : HAS_SIGNED_DOT        ? SIGNED_DOTS
                                                    : SHORT_DOTS;
    return (dot_tile){form, form.is_wide ? wide : BYTE_DOTS, tokens, vectors, f->table};
}

INLINE void decode_for(dot_tile tile, const format *f, decoder *decode, packed_part at,
                       decoded_part *w) {
    if (tile.method == NIBBLE_DOTS)
        decode(at, w); /* it applies the table itself */
    else
        decode_part(f, decode, at, w);
}

/* sums[token * stride + vector] += the part's product. */
INLINE void add_part(dot_tile tile, dot_operands o, vf *sums, size_t stride) {
    vf scaled[DOT_TOKENS][DOT_VECTORS];
    UNROLLED for (size_t s = 0; s < tile.form.scales; s++) {
        tile_dots dots;
        find_dots(tile, o, s, dots);
        UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
            UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
                const vf dot = dot_as_float(tile, dots[t][v]);
                const vf scale = tile.form.scales_inputs
                                     ? v_splat(scale_of_input_half(inputs_of(tile, o.inputs, t), s))
                                     : o.weights[v].scale[s];
                scaled[t][v] = s ? v_multiply_add(dot, scale, scaled[t][v]) : dot * scale;
            }
        }
    }
    UNROLLED for (size_t t = 0; t < tile.tokens; t++) {
        const input_head *x = inputs_of(tile, o.inputs, t);
        const vf input_scale = v_splat(x->scale);
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            vf *at = sums + t * stride + v;
            vf sum = *at;
            UNROLLED for (size_t s = 0; s < tile.form.scales * tile.form.has_minimum; s++) {
                sum = v_multiply_add(o.weights[v].minimum[s], v_splat(x->sum[s]), sum);
            }
            const vf last_scale = tile.form.scales_inputs ? o.weights[v].scale[0] : input_scale;
            *at = v_multiply_add(scaled[t][v], last_scale, sum);
        }
    }
}

/* The same for any number of tokens, whose sums are a panel apart: in whole tiles, and then one by
 * one. */
INLINE void add_part_to_tokens(dot_tile tile, dot_operands o, size_t tokens, vf *sums) {
    UNROLLED for (size_t size = tile.tokens; size > 0; size = size > 1) {
        tile.tokens = size;
        ROLLED for (; tokens >= size; tokens -= size) {
            add_part(tile, o, sums, PANEL_VECTORS);
            o.inputs += size * token_size(tile.form);
            sums += size * PANEL_VECTORS;
        }
    }
}

#endif
