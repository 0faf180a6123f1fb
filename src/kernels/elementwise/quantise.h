/* Rounding activations to 8 bits. */
#ifndef SWIGLU_KERNELS_ELEMENTWISE_QUANTISE_H
#define SWIGLU_KERNELS_ELEMENTWISE_QUANTISE_H

#include <math.h>

#include "kernels/table.h"
#include "simd/vector.h"

INLINE void quantise_block(coding how, uint32_t centre, const float *from, int8_block *to) {
    enum { VECTORS = BLOCK / LANES };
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

    vu halves[2] = {0};
    UNROLLED for (size_t v = 0; v < VECTORS; v++) {
        const vu whole = (vu)v_accumulate(x[v], inverse, v_splat(ROUNDER)) - bits_of(ROUNDER);
        v_store_u8(to->values + v * LANES, whole);
        halves[how == HALF_SCALES && v >= VECTORS / 2] += whole;
    }
    to->scale = scale;
    if (how == WITH_MINIMUM) {
        to->sum = scale * (float)(int32_t)v_sum_across(halves[0]);
        return;
    }
    /* Through 16 bits, which hold any true sum, so that a NaN's garbage cannot overflow later. */
    to->centring[0] = -(int32_t)centre * (int16_t)v_sum_across(halves[0]);
    if (how == HALF_SCALES) to->centring[1] = -(int32_t)centre * (int16_t)v_sum_across(halves[1]);
}

INLINE void quantise_rows(coding how, uint32_t centre, row_copy r, int8_block *to,
                          size_t block_stride) {
    for (size_t row = 0; row < r.rows; row++)
        for (size_t block = 0; block < r.width / BLOCK; block++)
            quantise_block(how, centre, r.from + row * r.from_stride + block * BLOCK,
                           to + block * block_stride + row);
}

static void quantise(const format *weights, const row_copy *rows, int8_block *to,
                     size_t block_stride) {
    switch (weights->coding) {
        LITERAL_CASE(CENTRED, quantise_rows, weights->centre, *rows, to, block_stride);
        LITERAL_CASE(HALF_SCALES, quantise_rows, weights->centre, *rows, to, block_stride);
        LITERAL_CASE(WITH_MINIMUM, quantise_rows, 0, *rows, to, block_stride);
    case NOT_CODED: break;
    }
}

#endif
