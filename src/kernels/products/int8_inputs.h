/* Rounding inputs to 8 bits, in the form that the weights and the dot instruction need. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_INPUTS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_INPUTS_H

#include <math.h>

#include "kernels/decoders/strip.h"

/* All that a product needs to know of a type. The kernels for many tokens are built for each form,
 * and not for each type. */
typedef struct dot_form {
    unsigned scales; /* in a part: 1 or 2 */
    bool has_minimum;
    unsigned run; /* quads that add up in one partial sum; 0 if the inputs are 16 bits wide */
} dot_form;

/* A quad adds two products to each half of a 16-bit partial sum, and each is at most 127 * reach
 * once the centring is in. So a run of 8 quads holds a reach of 16, and a run of 4 holds 32. A
 * centred type has one centring for each scale, and so one run. What fits neither way takes 16-bit
 * products. */
INLINE dot_form dot_form_of(const format *f) {
    const unsigned scales = f->scale_length == PART ? 1 : 2;
    const unsigned fitting = !DOT_IN_16_BITS || f->reach <= 16 ? 8 : f->reach <= 32 ? 4 : 0;
    const unsigned wanted = QUADS / scales;
    const unsigned run = fitting >= wanted ? wanted : f->has_minimum ? fitting : 0;
    return (dot_form){scales, f->has_minimum, run};
}

/* What one token's PART inputs start with. Each field has a value for each scale of the weights. */
typedef struct input_head {
    float scale;
    union {
        int32_t centring[2]; /* -centre * sum(inputs), in the form of a partial sum */
        float sum[2];        /* with a minimum: scale * sum(inputs) */
    };
} input_head;

typedef struct byte_inputs {
    input_head head;
    int8_t values[PART];
} byte_inputs;

typedef struct wide_inputs {
    input_head head;
    int32_t paired_centring[2]; /* the centring, less the sum of even[i] * odd[i] */
    int16_t even[PART / 2], odd[PART / 2];
} wide_inputs;

INLINE size_t input_size(dot_form form) {
    return form.run ? sizeof(byte_inputs) : sizeof(wide_inputs);
}

static inline size_t input_part_bytes(const format *weights) {
    return input_size(dot_form_of(weights));
}

/* Gives the scale. Each half's inputs are added up, lane by lane, in `totals`. */
INLINE float round_part(const float *from, int8_t values[PART], vu totals[2]) {
    enum { VECTORS = PART / LANES };
    vf x[VECTORS];
    vu largest = {0}; /* compared as bits, in which NaN is the largest of all */
    UNROLLED for (size_t v = 0; v < VECTORS; v++) {
        x[v] = v_load(from + v * LANES);
        largest = v_max_unsigned(largest, (vu)v_abs(x[v]));
    }
    const float max = float_of(v_max_across(largest));
    /* A NaN scale carries a NaN or an infinity into every output of this token. */
    const float scale = max < INFINITY ? max * (1.0F / 127) : NAN;
    const vf inverse = v_splat(scale >= 0x1p-126F ? 1 / scale : 0);
    totals[0] = totals[1] = (vu){0};
    UNROLLED for (size_t v = 0; v < VECTORS; v++) {
        const vu whole = (vu)v_accumulate(x[v], inverse, v_splat(ROUNDER)) - bits_of(ROUNDER);
        v_store_u8(values + v * LANES, whole);
        totals[v >= VECTORS / 2] += whole;
    }
    return scale;
}

/* Sums go through 16 bits, which hold any true one, so that a NaN's garbage cannot overflow. */
INLINE int32_t centring_of(vu total, uint32_t centre, bool in_halves) {
    if (!in_halves) return -(int32_t)centre * (int16_t)v_sum_across(total);
    /* A quad's first two products go to the low half, and its last two to the high. */
    static const uint32_t is_high[16] = {0, 0, ~0U, ~0U, 0, 0, ~0U, ~0U,
                                         0, 0, ~0U, ~0U, 0, 0, ~0U, ~0U};
    const vu high = v_load_bits(is_high);
    const uint32_t both = v_sum_across((total & ~high) | (total << 16 & high));
    const uint32_t upper = both - (uint32_t)(int16_t)both;
    return (int32_t)((0 - centre * upper) | ((0 - centre * both) & 0xFFFF));
}

INLINE void widen_inputs(const byte_inputs *narrow, unsigned scales, wide_inputs *to) {
    int32_t products[2] = {0};
    for (size_t i = 0; i < PART / 2; i++) {
        to->even[i] = (int16_t)narrow->values[2 * i];
        to->odd[i] = (int16_t)narrow->values[2 * i + 1];
    }
    UNROLLED for (size_t half = 0; half < 2; half++) {
        ROLLED for (size_t i = half * PART / 4; i < (half + 1) * PART / 4; i++) {
            products[half] += to->even[i] * to->odd[i];
        }
    }
    to->head = narrow->head;
    to->paired_centring[0] = to->head.centring[0] - products[0] - (scales == 1 ? products[1] : 0);
    if (scales == 2) to->paired_centring[1] = to->head.centring[1] - products[1];
}

static inline void round_to_int8(const format *weights, const row_copy *rows, void *to,
                                 size_t input_tokens) {
    const row_copy r = *rows;
    const dot_form form = dot_form_of(weights);
    const uint32_t centre = stored_centre(weights->centre);
    const bool is_wide = DOT_IN_16_BITS && !form.run;
    for (size_t row = 0; row < r.rows; row++)
        for (size_t part = 0; part < r.width / PART; part++) {
            const size_t place = part * input_tokens + row;
            byte_inputs staged;
            byte_inputs *narrow = is_wide ? &staged : (byte_inputs *)to + place;
            vu totals[2];
            const float scale =
                round_part(r.from + row * r.from_stride + part * PART, narrow->values, totals);
            if (form.scales == 1) totals[0] += totals[1];
            narrow->head.scale = scale;
            UNROLLED for (size_t half = 0; half < 2; half++) {
                if (half == form.scales) break;
                if (form.has_minimum)
                    narrow->head.sum[half] = scale * (float)(int32_t)v_sum_across(totals[half]);
                else
                    narrow->head.centring[half] =
                        centring_of(totals[half], centre, DOT_IN_16_BITS && !is_wide);
            }
            if (is_wide) widen_inputs(narrow, form.scales, (wide_inputs *)to + place);
        }
}

#endif
