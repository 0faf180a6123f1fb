/* Copies, sums and products of rows of floats. */
#ifndef SWIGLU_KERNELS_ELEMENTWISE_ROWS_H
#define SWIGLU_KERNELS_ELEMENTWISE_ROWS_H

#include "kernels/table.h"
#include "simd/vector.h"

INLINE void scale_step(const float *from, float *to, vf scale, bool add, size_t i, size_t n) {
    const vf x = v_load_some(from + i, n);
    v_store_some(to + i, add ? v_multiply_add(x, scale, v_load_some(to + i, n)) : x * scale, n);
}

static void scale_rows(const row_copy *rows, float scale, bool add) {
    const row_copy r = *rows;
    for (size_t row = 0; row < r.rows; row++) {
        const float *from = r.from + row * r.from_stride;
        float *to = r.to + row * r.to_stride;
        FOR_EACH_VECTOR(r.width, scale_step, from, to, v_splat(scale), add);
    }
}

static void transpose(const row_copy *rows) {
    const row_copy r = *rows;
    const size_t whole_rows = r.rows - r.rows % LANES;
    const size_t whole_columns = r.width - r.width % 4;
    for (size_t row = 0; row < whole_rows; row += LANES)
        for (size_t column = 0; column < whole_columns; column += 4) {
            vu words[4];
            v_load_columns((const uint8_t *)(r.from + row * r.from_stride + column),
                           r.from_stride * sizeof(float), 4, words);
            UNROLLED for (size_t i = 0; i < 4; i++) {
                v_store_bits(r.to + (column + i) * r.to_stride + row, words[i]);
            }
        }
    for (size_t row = 0; row < r.rows; row++)
        for (size_t column = row < whole_rows ? whole_columns : 0; column < r.width; column++)
            r.to[column * r.to_stride + row] = r.from[row * r.from_stride + column];
}

/* The same 16 logical lanes whatever the vector's width, so that the bits are the same. */
enum { DOT_LANES = 16 };

INLINE vf dot_step(const float *a, const float *b, const float *c, vf sum, size_t i, size_t n) {
    const vf x = v_load_some(a + i, n);
    return v_multiply_add(c ? x * v_load_some(c + i, n) : x, v_load_some(b + i, n), sum);
}

static float dot(size_t n, const float *a, const float *b, const float *c) {
    vf sums[DOT_LANES / LANES] = {0};
    size_t i = 0;
    for (; i + DOT_LANES <= n; i += DOT_LANES) {
        UNROLLED for (size_t v = 0; v < DOT_LANES / LANES; v++) {
            sums[v] = dot_step(a, b, c, sums[v], i + v * LANES, LANES);
        }
    }
    float lanes[DOT_LANES];
    UNROLLED for (size_t v = 0; v < DOT_LANES / LANES; v++, i += LANES) {
        if (i < n) sums[v] = dot_step(a, b, c, sums[v], i, min_size(LANES, n - i));
        v_store(lanes + v * LANES, sums[v]);
    }
    for (size_t apart = DOT_LANES / 2; apart > 0; apart /= 2)
        for (size_t lane = 0; lane < apart; lane++) lanes[lane] += lanes[lane + apart];
    return lanes[0];
}

INLINE void product_step(const float *const abc[3], float scale, float shift, float *to, bool add,
                         size_t i, size_t n) {
    vf x = v_load_some(abc[0] + i, n) * scale * v_load_some(abc[1] + i, n);
    if (abc[2]) x = v_multiply_add(v_load_some(abc[2] + i, n), v_splat(shift), x);
    v_store_some(to + i, add ? x + v_load_some(to + i, n) : x, n);
}

static void scale_product(size_t n, const float *const abc[3], float scale, float shift, float *to,
                          bool add) {
    const float *const inputs[] = {abc[0], abc[1], abc[2]};
    FOR_EACH_VECTOR(n, product_step, inputs, scale, shift, to, add);
}

#endif
