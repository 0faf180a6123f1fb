/* Both sides of an int8 product on the way back. Quantised weights are turned over: a column
 * becomes a row of grouped int8, in which each PART of the old rows shares a scale. Gradients take
 * the place of inputs.
 *
 * Where DOT_IN_16_BITS, arbitrary 8-bit codes are wide, and hardly faster than f32. But here we
 * choose both scales, and so can make the shorts hold segments of four quads:
 * - Two neighbouring gradients add up to at most 128, so the instruction does not saturate.
 * - The 8 values that go to one short have a bounded length on each side, as a vector, and the
 *   product of the two lengths bounds their sum.
 * A scale grows only where its part needs that. To make up for it, each segment of gradients has a
 * scale of its own, which costs little as its sum is widened by itself anyway. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_TURNED_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_TURNED_H

#include "kernels/products/int8/inputs.h"
#include "kernels/strips.h"

#define FORM_FOR_SHORTS                                                                            \
    ((int8_form){.scales = 2, .segment_quads = QUADS / 2, .scales_inputs = true})

/* Rounding 8 values adds less than 1.42 to their length. */
enum { LONGEST_GRADIENTS = 155, LONGEST_WEIGHTS = 208 };
_Static_assert((100 * LONGEST_GRADIENTS + 142) * (100 * LONGEST_WEIGHTS + 142) <= 10000 * INT16_MAX,
               "a segment's sum fits a short");

/* ---- Gradients ---- */

INLINE vf swap_neighbours(vf x) {
    typedef uint64_t pairs __attribute__((vector_size(sizeof x)));
    return (vf)((pairs)x << 32 | (pairs)x >> 32);
}

enum { SEGMENT_VECTORS = PART_VECTORS / 2 };

/* Of the two that a segment's shorts get. */
INLINE float longer_length(const vf x[SEGMENT_VECTORS]) {
    const vu is_high = (vu)((v_lane_numbers() & 2) != 0);
    vf squares = {0};
    UNROLLED for (size_t v = 0; v < SEGMENT_VECTORS; v++) {
        squares = v_multiply_add(x[v], x[v], squares);
    }
    const float high = v_add_across((vf)((vu)squares & is_high));
    const float low = v_add_across((vf)((vu)squares & ~is_high));
    return sqrtf(high > low ? high : low);
}

/* Gives the scale, and the rounded gradients one to a lane. */
INLINE float round_segment(const float *from, vu whole[SEGMENT_VECTORS]) {
    vf x[SEGMENT_VECTORS];
    vu largest = {0}; /* of halves, whose sums cannot overflow, and compared as bits */
    UNROLLED for (size_t v = 0; v < SEGMENT_VECTORS; v++) {
        x[v] = v_load(from + v * LANES);
        const vf half = x[v] * 0.5F;
        const vu own = v_max_unsigned((vu)v_abs(half), (vu)v_abs(half + swap_neighbours(half)));
        largest = v_max_unsigned(largest, own);
    }
    const float max = float_of(v_max_across(largest));
    const float scale = max < INFINITY ? max * (2.0F / 127) : NAN;
    const float inverse = scale >= 0x1p-126F ? 1 / scale : 0;
    UNROLLED for (size_t v = 0; v < SEGMENT_VECTORS; v++) { x[v] *= inverse; }
    const float excess = longer_length(x) * (1.0F / LONGEST_GRADIENTS);
    const float headroom = excess > 1 ? excess : 1;
    UNROLLED for (size_t v = 0; v < SEGMENT_VECTORS; v++) {
        whole[v] =
            (vu)v_multiply_add(x[v], v_splat(1 / headroom), v_splat(ROUNDER)) - bits_of(ROUNDER);
    }
    return scale * headroom;
}

INLINE void round_for_shorts(const float *from, byte_inputs *to) {
    vu whole[PART_VECTORS];
    to->head.scale = round_segment(from, whole);
    to->head.centring[SECOND_SCALE] =
        (int32_t)bits_of(round_segment(from + PART / 2, whole + SEGMENT_VECTORS));
    UNROLLED for (size_t v = 0; v < PART_VECTORS; v++) {
        v_store_u8(to->values + v * LANES, whole[v]);
    }
    UNROLLED for (size_t i = 0; i < 2; i++) {
        to->head.centring[i] = centring_of(range_total(whole, i, 2), stored_centre(128), true);
    }
}

static inline void round_gradient_rows(const row_copy *rows) {
    const row_copy r = *rows;
    for (size_t row = 0; row < r.rows; row++)
        for (size_t part = 0; part < r.width / PART; part++) {
            const float *from = r.from + row * r.from_stride + part * PART;
            byte_inputs *to = (byte_inputs *)r.to + row * (SLICE / PART) + part;
            if (DOT_IN_16_BITS)
                round_for_shorts(from, to);
            else
                round_to_bytes(1, false, stored_centre(128), from, to);
        }
}

/* ---- Weights ---- */

enum { PART_STRIPS = PART / STRIP, SQUARE_ROW_BYTES = LANES > QUADS ? 4 * LANES : PART };

/* One part of each of PART rows, a row at a time. A weight is unit * (scale * code + offset), and
 * the unit keeps what is in brackets near 1, so that its square stays in range. */
typedef struct weight_square {
    _Alignas(CACHE_LINE) uint8_t codes[PART][SQUARE_ROW_BYTES];
    float scale[2][PART], offset[2][PART]; /* for each half of the columns */
    float unit;
} weight_square;

/* A power of two, so that dividing by it is exact. It is infinite if a weight is not finite. */
INLINE float unit_of_square(const format *f, const decoded_part *decoded) {
    vu largest = v_splat_bits(bits_of(0x1p-126F));
    for (size_t i = 0; i < PART_VECTORS; i++)
        for (size_t half = 0; half < PART / f->scale_length; half++) {
            largest = v_max_unsigned(largest, (vu)v_abs(decoded[i].scale[half]));
            if (f->has_minimum)
                largest = v_max_unsigned(largest, (vu)v_abs(decoded[i].minimum[half]));
        }
    return float_of(v_max_across(largest) & bits_of(INFINITY));
}

/* Turning the codes over takes a quarter of the shuffles that floats would. With more lanes than
 * quads, it reads past the codes, and leaves that at the end of each row. */
INLINE void fill_square(const format *f, const decoded_part *decoded, weight_square *to) {
    to->unit = unit_of_square(f, decoded);
    const float inverse = 1 / to->unit;
    ROLLED for (size_t row = 0; row < PART; row += LANES, decoded++) {
        UNROLLED for (size_t quad = 0; quad < QUADS; quad += LANES) {
            vu words[LANES];
            v_load_columns((const uint8_t *)decoded + offsetof(decoded_part, codes) +
                               quad * sizeof(vu),
                           sizeof(vu), LANES, words);
            UNROLLED for (size_t i = 0; i < LANES; i++) {
                v_store_bits(to->codes[row + i] + 4 * quad, words[i]);
            }
        }
        for (size_t half = 0; half < PART / f->scale_length; half++) {
            const vf scale = decoded->scale[half] * inverse;
            v_store(to->scale[half] + row, scale);
            v_store(to->offset[half] + row,
                    f->has_minimum ? decoded->minimum[half] * inverse : scale * -(float)f->centre);
        }
    }
}

/* Widens LANES columns of every row, and gives the step to which they are rounded. */
INLINE vf widen_columns(const weight_square *square, size_t column, size_t half, vf rows[PART]) {
    /* Squares underflow only far below this. */
    vu largest = v_splat_bits(bits_of(0x1p-40F));
    vf squares[4] = {0};
    UNROLLED for (size_t row = 0; row < PART; row++) {
        const vf x =
            v_multiply_add(v_to_float((vi)v_load_u8(square->codes[row] + column)),
                           v_splat(square->scale[half][row]), v_splat(square->offset[half][row]));
        rows[row] = x;
        largest = (vu)in_order((vi)v_max_unsigned(largest, (vu)v_abs(x)));
        if (!DOT_IN_16_BITS) continue;
        vf *own = &squares[row / (PART / 2) * 2 + row / 2 % 2];
        *own = v_accumulate(x, x, *own);
    }
    const vf step = (vf)largest * (1.0F / 127);
    if (!DOT_IN_16_BITS) return step;
    const vu longest = v_max_unsigned(v_max_unsigned((vu)squares[0], (vu)squares[1]),
                                      v_max_unsigned((vu)squares[2], (vu)squares[3]));
    /* The mean of the step and of least^2 / step is never below `least`, and needs no root. */
    const vf least_squared = (vf)longest * (1.0F / (LONGEST_WEIGHTS * LONGEST_WEIGHTS));
    return v_at_least((step + least_squared / step) * 0.5F, step);
}

/* The columns become as many rows of a packed block. */
INLINE void put_turned_codes(const vf rows[PART], vf inverse, packing to) {
    /* A code is the low byte of a rounded float, and the shifts leave this of the other bytes. */
    const uint32_t excess = bits_of(ROUNDER) + (bits_of(ROUNDER) << 8);
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        vu word = v_splat_bits(0 - excess);
        UNROLLED for (unsigned byte = 0; byte < 4; byte++) {
            word += (vu)v_multiply_add(rows[4 * quad + byte], inverse, v_splat(ROUNDER + 128))
                    << 8 * byte;
        }
        put_word(to, 4 * quad, word ^ EACH_BYTE(128 - stored_centre(128)));
    }
}

INLINE packing turned_rows(uint8_t *to, size_t stride, size_t column) {
    return (packing){.block = to + column / STRIP * stride, .lane = column % STRIP};
}

/* All steps are found before any is used, so that nothing waits for their divisions. */
INLINE void round_square(const format *f, const weight_square *square, uint8_t *to, size_t stride) {
    vf rows[PART_VECTORS][PART], inverses[PART_VECTORS];
    ROLLED for (size_t v = 0; v < PART_VECTORS; v++) {
        const size_t column = v * LANES;
        const vf step =
            widen_columns(square, column, scale_of_half(f, column / (PART / 2)), rows[v]);
        inverses[v] = 1 / step;
        put_word(turned_rows(to, stride, column), PART, (vu)(step * square->unit));
    }
    ROLLED for (size_t v = 0; v < PART_VECTORS; v++) {
        put_turned_codes(rows[v], inverses[v], turned_rows(to, stride, v * LANES));
    }
}

static inline void turn_to_int8(const packed_slice *s, size_t strip, uint8_t *to, size_t stride,
                                void *scratch, prefetcher *ahead) {
    const format f = *s->format;
    const size_t parts = s->depth / PART;
    const uint8_t to_unsigned = (uint8_t)(stored_centre(f.centre) - f.centre);
    decoded_part *decoded = scratch;
    if (strip + 1 == s->strips) memset(decoded, 0, parts * PART_VECTORS * sizeof *decoded);
    for (size_t i = 0; i < PART_STRIPS && strip + i < s->strips; i++)
        s->decode(s->data + (strip + i) * s->stride, parts, to_unsigned,
                  decoded + i * STRIP_VECTORS, PART_VECTORS, ahead);
    prefetcher lines = *ahead;
    for (size_t part = 0; part < parts; part++) {
        weight_square square;
        prefetch_for(&lines, TURNING_WORK * PART * PART / 2);
        fill_square(&f, decoded + part * PART_VECTORS, &square);
        prefetch_for(&lines, TURNING_WORK * PART * PART / 2);
        round_square(&f, &square, to + part * PART_STRIPS * stride, stride);
    }
    keep_progress(ahead, &lines);
}

#endif
