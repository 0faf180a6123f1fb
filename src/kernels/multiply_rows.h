/* A few tokens times borrowed float rows, as plain dot products. With so little arithmetic for each
 * weight, packing them first would cost more than the product. */
#ifndef SWIGLU_KERNELS_MULTIPLY_ROWS_H
#define SWIGLU_KERNELS_MULTIPLY_ROWS_H

#include "isa/vector.h"

enum { PREFETCH_BYTES = 1024 };

INLINE vf load_weights(swiglu_type type, const uint8_t *from) {
    if (type == SWIGLU_F32) return v_load(from);
    return type == SWIGLU_F16 ? v_load_f16(from) : (vf)(v_load_u16(from) << 16);
}

/* One row of each strip from `strip` on, so that dense rows make long streams. */
INLINE void dot_rows(swiglu_type type, size_t tokens, size_t strips, const row_product *p,
                     size_t row) {
    const size_t size = format_of(type).block_bytes;
    const uint8_t *first = p->weights + row * p->stride;
    vf sums[STRIPS][FEW_TOKENS] = {0};
    for (size_t column = 0; column < p->depth; column += SLICE) {
        const float *x = p->input + column * p->block_stride;
        const size_t depth = min_size(SLICE, p->depth - column);
        ROLLED for (size_t k = 0; k < depth; k += CACHE_LINE / size) {
            UNROLLED for (size_t s = 0; s < strips; s++) {
                const uint8_t *line = first + s * STRIP * p->stride + (column + k) * size;
                __builtin_prefetch(line + PREFETCH_BYTES);
                UNROLLED for (size_t i = 0; i < CACHE_LINE / size; i += LANES) {
                    const vf w = load_weights(type, line + i * size);
                    UNROLLED for (size_t t = 0; t < tokens; t++) {
                        sums[s][t] = v_accumulate(w, v_load(x + t * SLICE + k + i), sums[s][t]);
                    }
                }
            }
        }
    }
    UNROLLED for (size_t s = 0; s < strips; s++) {
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            float *to = p->sums + t * p->sums_stride + row + s * STRIP;
            *to = (p->add ? *to : 0) + v_add_across(sums[s][t]);
        }
    }
}

INLINE void dot_panel(size_t tokens, swiglu_type type, const row_product *p) {
    const size_t strips = STRIPS * tokens <= ACCUMULATORS ? STRIPS : STRIPS / 2;
    for (size_t strip = 0; strip < STRIPS; strip += strips)
        for (size_t row = 0; row < STRIP; row++)
            dot_rows(type, tokens, strips, p, strip * STRIP + row);
}

INLINE void multiply_rows_as(swiglu_type type, row_product p) {
    switch (p.tokens) {
        LITERAL_CASE(1, dot_panel, type, &p);
        LITERAL_CASE(2, dot_panel, type, &p);
        LITERAL_CASE(3, dot_panel, type, &p);
        LITERAL_CASE(4, dot_panel, type, &p);
    default: break;
    }
}

static void multiply_rows(const row_product *product) {
    switch (product->type) {
        FLOAT_CASES(multiply_rows_as, *product);
    default: break;
    }
}

#endif
