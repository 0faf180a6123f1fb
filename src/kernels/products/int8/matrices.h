/* INT8_MATRICES: many tokens with Arm's matrix instruction, which multiplies eight columns of two
 * rows by those of two tokens. A vector of sums is the first token's two rows and then the
 * second's. Each lane takes the float operations of add_part, and so has its bits. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_MATRICES_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_MATRICES_H

#include "kernels/products/int8/inputs.h"
#include "kernels/strips.h"

/* A couple is two rows or two tokens. A tile has these many of each. */
enum { ROW_COUPLES = 4, TOKEN_COUPLES = 2, OCTETS = PART / 8 };

/* One part of a couple, with its floats in the lanes of the sums that they belong to. */
typedef struct coupled_part {
    vu codes[OCTETS];
    vf scale[2];
    vf offset[2]; /* the rows' minimums, or the tokens' scaled sums */
} coupled_part;

typedef struct matrix_scratch {
    coupled_part rows[PANEL / 2 / ROW_COUPLES][SLICE / PART][ROW_COUPLES];
    coupled_part tokens[SLICE / PART][TOKEN_COUPLES];
    decoded_part decoded[SLICE / PART][STRIP_VECTORS];
} matrix_scratch;

_Static_assert(sizeof(matrix_scratch) <= sizeof(float) * PANEL * SLICE, "it fits the scratch");

INLINE vf first_lanes(vf a, vf b) { return (vf)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b); }
INLINE vf last_lanes(vf a, vf b) { return (vf)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b); }

/* The instruction itself, so that compilers keep to the order below. */
INLINE vi add_matrix_product(vi sum, vu tokens, vu rows) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(tokens), "w"(rows));
    return sum;
}

INLINE void couple_rows(int8_form form, const decoded_part *w, coupled_part to[2]) {
    UNROLLED for (size_t i = 0; i < OCTETS; i++) {
        const vu low = w->codes[2 * i], high = w->codes[2 * i + 1];
        to[0].codes[i] = vzip1q_u32(low, high);
        to[1].codes[i] = vzip2q_u32(low, high);
    }
    UNROLLED for (size_t s = 0; s < form.scales; s++) {
        to[0].scale[s] = first_lanes(w->scale[s], w->scale[s]);
        to[1].scale[s] = last_lanes(w->scale[s], w->scale[s]);
        if (!form.has_minimum) continue;
        to[0].offset[s] = first_lanes(w->minimum[s], w->minimum[s]);
        to[1].offset[s] = last_lanes(w->minimum[s], w->minimum[s]);
    }
}

INLINE void couple_tokens(int8_form form, const byte_inputs *a, const byte_inputs *b,
                          coupled_part *to) {
    UNROLLED for (size_t i = 0; i < OCTETS; i += 2) {
        const vf first = v_load(a->values + 8 * i), second = v_load(b->values + 8 * i);
        to->codes[i] = (vu)first_lanes(first, second);
        to->codes[i + 1] = (vu)last_lanes(first, second);
    }
    to->scale[0] = first_lanes(v_splat(a->head.scale), v_splat(b->head.scale));
    UNROLLED for (size_t s = 0; s < form.scales * form.has_minimum; s++) {
        to->offset[s] = first_lanes(v_splat(a->head.sum[s]), v_splat(b->head.sum[s]));
    }
}

/* Field by field, so that it stays in registers. */
INLINE void hold_tokens(int8_form form, const coupled_part *x, coupled_part *held) {
    UNROLLED for (size_t i = 0; i < OCTETS; i++) { held->codes[i] = x->codes[i]; }
    held->scale[0] = x->scale[0];
    UNROLLED for (size_t s = 0; s < form.scales * form.has_minimum; s++) {
        held->offset[s] = x->offset[s];
    }
}

/* Adds one part of a couple of rows to its sums with each couple of tokens. */
INLINE void add_coupled_part(int8_form form, size_t couples, const coupled_part *w,
                             const coupled_part *x, vf sums[TOKEN_COUPLES]) {
    vf scaled[TOKEN_COUPLES];
    UNROLLED for (size_t s = 0; s < form.scales; s++) {
        const size_t octets = OCTETS / form.scales;
        vi dots[TOKEN_COUPLES];
        UNROLLED for (size_t t = 0; t < couples; t++) { dots[t] = v_rounder_start(); }
        UNROLLED for (size_t k = s * octets; k < (s + 1) * octets; k++) {
            const vu codes = w->codes[k];
            UNROLLED for (size_t t = 0; t < couples; t++) {
                dots[t] = add_matrix_product(dots[t], x[t].codes[k], codes);
            }
        }
        UNROLLED for (size_t t = 0; t < couples; t++) {
            const vf dot = (vf)dots[t] - ROUNDER;
            scaled[t] = s ? v_fma(dot, w->scale[s], scaled[t]) : dot * w->scale[s];
            if (form.has_minimum) sums[t] = v_fma(w->offset[s], x[t].offset[s], sums[t]);
        }
    }
    UNROLLED for (size_t t = 0; t < couples; t++) {
        sums[t] = v_fma(scaled[t], x[t].scale[0], sums[t]);
    }
    /* Or Clang puts the float operations off, and spills. */
    UNROLLED for (size_t t = 0; t < couples; t++) { __asm__ volatile("" : "+w"(sums[t])); }
}

/* `to` has the sums of each token, where one may stand for a missing one too. */
INLINE void matrix_tile(int8_form form, size_t couples, const slice_product *p, size_t row,
                        float *const to[2 * TOKEN_COUPLES], prefetcher *lines) {
    const matrix_scratch *scratch = p->scratch;
    const coupled_part *w = scratch->rows[row / 2 / ROW_COUPLES][0];
    vf sums[ROW_COUPLES][TOKEN_COUPLES];
    UNROLLED for (size_t i = 0; i < ROW_COUPLES * couples; i++) {
        const size_t r = i / couples, t = i % couples, at = row + 2 * r;
        sums[r][t] = vcombine_f32(vld1_f32(to[2 * t] + at), vld1_f32(to[2 * t + 1] + at));
    }
    ROLLED for (size_t part = 0; part < p->weights.depth / PART; part++) {
        prefetch_for(lines, 4 * couples * ROW_COUPLES * PART);
        coupled_part x[TOKEN_COUPLES];
        UNROLLED for (size_t t = 0; t < couples; t++) {
            hold_tokens(form, &scratch->tokens[part][t], &x[t]);
        }
        UNROLLED for (size_t r = 0; r < ROW_COUPLES; r++) {
            add_coupled_part(form, couples, w++, x, sums[r]);
        }
    }
    UNROLLED for (size_t i = 0; i < ROW_COUPLES * couples; i++) {
        const size_t r = i / couples, t = i % couples, at = row + 2 * r;
        vst1_f32(to[2 * t] + at, vget_low_f32(sums[r][t]));
        vst1_f32(to[2 * t + 1] + at, vget_high_f32(sums[r][t]));
    }
}

/* The whole panel for these couples of tokens. The batch's last token stands in for any after it.
 */
INLINE void matrix_tiles(int8_form form, size_t couples, const slice_product *p, size_t token,
                         prefetcher *lines) {
    matrix_scratch *scratch = p->scratch;
    const byte_inputs *x[2 * TOKEN_COUPLES];
    float *to[2 * TOKEN_COUPLES];
    UNROLLED for (size_t t = 0; t < 2 * couples; t++) {
        const size_t own = min_size(token + t, p->tokens - 1);
        x[t] = (const byte_inputs *)p->input + own * (SLICE / PART);
        to[t] = p->sums + own * PANEL;
    }
    ROLLED for (size_t part = 0; part < p->weights.depth / PART; part++) {
        UNROLLED for (size_t t = 0; t < couples; t++) {
            couple_tokens(form, x[2 * t] + part, x[2 * t + 1] + part, &scratch->tokens[part][t]);
        }
    }
    ROLLED for (size_t row = 0; row < p->weights.strips * STRIP; row += 2 * ROW_COUPLES) {
        matrix_tile(form, couples, p, row, to, lines);
    }
}

INLINE void multiply_matrices(int8_form form, slice_product product, prefetcher *ahead) {
    const slice_product *p = &product;
    matrix_scratch *scratch = p->scratch;
    ROLLED for (size_t strip = 0; strip < p->weights.strips; strip++) {
        decode_signed(&p->weights, strip, scratch->decoded[0], STRIP_VECTORS, ahead);
        ROLLED for (size_t i = 0; i < p->weights.depth / PART * STRIP_VECTORS; i++) {
            const size_t part = i / STRIP_VECTORS, v = i % STRIP_VECTORS;
            const size_t couple = (strip * STRIP + v * LANES) / 2;
            couple_rows(form, &scratch->decoded[part][v],
                        &scratch->rows[couple / ROW_COUPLES][part][couple % ROW_COUPLES]);
        }
    }
    prefetcher lines = *ahead;
    size_t token = 0;
    ROLLED for (; token + 2 < p->tokens; token += 2 * TOKEN_COUPLES) {
        matrix_tiles(form, TOKEN_COUPLES, p, token, &lines);
    }
    if (token < p->tokens) matrix_tiles(form, 1, p, token, &lines);
    keep_progress(ahead, &lines);
}

#endif
