/* Rounding inputs to 8 bits, as round_plainly does, along with the sums of them that the weights'
 * form needs. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_INPUTS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_INPUTS_H

#include <math.h>

#include "kernels/products/int8/form.h"

/* What one token's PART inputs start with. */
typedef struct input_head {
    float scale;
    union {
        /* Without a minimum: for each segment, -centre * sum(inputs), laid out as the partial sum
         * that the dot instruction adds to. Wide inputs have a plain number. */
        int32_t centring[DOT_IN_16_BITS ? 4 : 2];
        float sum[2]; /* with a minimum: scale * sum(inputs), for each scale of the weights */
    };
} input_head;

/* Wide inputs have a second centring, which is the first less the sum of even[i] * odd[i]. */
enum { PAIRED_CENTRING = 1 };

/* Where the form scales inputs, the second half's scale follows the two segments' centrings. */
enum { SECOND_SCALE = DOT_IN_16_BITS ? 2 : 0 };

INLINE float scale_of_input_half(const input_head *x, size_t half) {
    return half ? float_of((uint32_t)x->centring[SECOND_SCALE]) : x->scale;
}

typedef struct byte_inputs {
    input_head head;
    int8_t values[PART];
} byte_inputs;

typedef struct wide_inputs {
    byte_inputs bytes;
    int16_t even[PART / 2], odd[PART / 2];
} wide_inputs;

INLINE size_t input_size(int8_form form) {
    return form.is_wide ? sizeof(wide_inputs) : sizeof(byte_inputs);
}

/* From one token's slice to the next's. */
INLINE size_t token_size(int8_form form) { return SLICE / PART * input_size(form); }

static inline size_t input_part_bytes(const format *weights) {
    return input_size(form_of(weights));
}

static inline bool has_wide_codes(const format *weights) { return form_of(weights).is_wide; }

/* The inputs for a type with a minimum have no centring. */
static inline bool share_inputs(const format *f, const format *g) {
    const int8_form a = form_of(f), b = form_of(g);
    if (a.has_minimum) return b.has_minimum && a.scales == b.scales;
    return same_form(a, b) && f->centre == g->centre;
}

enum { PART_VECTORS = PART / LANES };

/* Gives the scale, and the rounded inputs both as bytes and as one to a lane. */
INLINE float round_part(const float *from, int8_t bytes[PART], vu whole[PART_VECTORS]) {
    vf x[PART_VECTORS];
    vu largest = {0}; /* compared as bits, in which NaN is the largest of all */
    UNROLLED for (size_t v = 0; v < PART_VECTORS; v++) {
        x[v] = v_load(from + v * LANES);
        largest = v_max_unsigned(largest, (vu)v_abs(x[v]));
    }
    const float max = float_of(v_max_across(largest));
    /* A NaN scale carries a NaN or an infinity into every output of this token. */
    const float scale = max < INFINITY ? max * (1.0F / 127) : NAN;
    const vf inverse = v_splat(scale >= 0x1p-126F ? 1 / scale : 0);
    UNROLLED for (size_t v = 0; v < PART_VECTORS; v++) {
        whole[v] = (vu)v_multiply_add(x[v], inverse, v_splat(ROUNDER)) - bits_of(ROUNDER);
        v_store_u8(bytes + v * LANES, whole[v]);
    }
    return scale;
}

/* The inputs of the index-th of `count` equal ranges, added up lane by lane. */
INLINE vu range_total(const vu whole[PART_VECTORS], size_t index, size_t count) {
    const size_t length = PART / count, first = index * length;
    vu total = {0};
    UNROLLED for (size_t v = first / LANES; v * LANES < first + length; v++) { total += whole[v]; }
    if (length >= LANES) return total;
    return total & (vu)(v_lane_numbers() / (uint32_t)length == (uint32_t)(first % LANES / length));
}

/* Sums go through 16 bits, which hold any true one, so that a NaN's garbage cannot overflow. */
INLINE int32_t centring_of(vu total, uint32_t centre, bool in_shorts) {
    if (!in_shorts) return -(int32_t)centre * (int16_t)v_sum_across(total);
    /* A quad's first two products go to the low short, and its last two to the high. */
    static const uint32_t is_high[16] = {0, 0, ~0U, ~0U, 0, 0, ~0U, ~0U,
                                         0, 0, ~0U, ~0U, 0, 0, ~0U, ~0U};
    const vu high = v_load_bits(is_high);
    const uint32_t both = v_sum_across((total & ~high) | (total << 16 & high));
    /* A negative low sum has borrowed from the high one. */
    const uint32_t upper = both - (uint32_t)(int16_t)both;
    return (int32_t)((0 - centre * upper) | ((0 - centre * both) & 0xFFFF));
}

/* The head gets a sum for each of `ranges` equal ranges of the part. */
INLINE void round_to_bytes(size_t ranges, bool has_minimum, uint32_t centre, const float *from,
                           byte_inputs *to) {
    vu whole[PART_VECTORS];
    const float scale = to->head.scale = round_part(from, to->values, whole);
    UNROLLED for (size_t i = 0; i < ranges; i++) {
        const vu total = range_total(whole, i, ranges);
        if (has_minimum && ranges <= 2)
            to->head.sum[i] = scale * (float)(int32_t)v_sum_across(total);
        else
            to->head.centring[i] = centring_of(total, centre, DOT_IN_16_BITS);
    }
}

INLINE void round_to_shorts(uint32_t centre, const float *from, wide_inputs *to) {
    vu whole[PART_VECTORS];
    int8_t *bytes = to->bytes.values;
    input_head *head = &to->bytes.head;
    int32_t pair_sum = 0;
    head->scale = round_part(from, bytes, whole);
    for (size_t i = 0; i < PART / 2; i++) {
        to->even[i] = (int16_t)bytes[2 * i];
        to->odd[i] = (int16_t)bytes[2 * i + 1];
        pair_sum += to->even[i] * to->odd[i];
    }
    head->centring[0] = centring_of(range_total(whole, 0, 1), centre, false);
    head->centring[PAIRED_CENTRING] = head->centring[0] - pair_sum;
}

static inline void round_to_int8(const format *weights, const row_copy *rows, void *to) {
    const row_copy r = *rows;
    const int8_form form = form_of(weights);
    const uint32_t centre = stored_centre(weights->centre);
    const size_t ranges = form.has_minimum ? form.scales : QUADS / form.segment_quads;
    for (size_t row = 0; row < r.rows; row++)
        for (size_t part = 0; part < r.width / PART; part++) {
            const float *from = r.from + row * r.from_stride + part * PART;
            void *place = (uint8_t *)to + row * token_size(form) + part * input_size(form);
            if (DOT_IN_16_BITS && form.is_wide)
                round_to_shorts(centre, from, place);
            else if (ranges == 1)
                round_to_bytes(1, form.has_minimum, centre, from, place);
            else if (ranges == 2 || !DOT_IN_16_BITS)
                round_to_bytes(2, form.has_minimum, centre, from, place);
            else
                round_to_bytes(DOT_IN_16_BITS ? 4 : 2, false, centre, from, place);
        }
}

#endif
