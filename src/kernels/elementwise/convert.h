/* Between f32 and the narrower floats. */
#ifndef SWIGLU_KERNELS_ELEMENTWISE_CONVERT_H
#define SWIGLU_KERNELS_ELEMENTWISE_CONVERT_H

#include "kernels/table.h"
#include "simd/vector.h"

/* Moved into an f16's fields, an FP8 number is 256 times too small. Its NaNs have seven ones, which
 * a carry finds. */
INLINE vf load_f8(const void *from) {
    narrow_16 f16 = v_load_i8(from) << 7 & 0xBFFF;
    f16 |= (f16 + 0x80) & 0x4000;
    return v_load_f16(&f16) * 256;
}

INLINE vf load_floats(swiglu_type type, const void *from) {
    if (type == SWIGLU_F8_E4M3) return load_f8(from);
    if (type == SWIGLU_F32) return v_load(from);
    return type == SWIGLU_F16 ? v_load_f16(from) : (vf)(v_load_u16(from) << 16);
}

INLINE vu rounded_to_bf16(vf x) {
    const vu bits = (vu)x;
    const vu is_nan = (vu)((vi)v_abs(x) > 0x7F800000);
    const vu rounded = bits + 0x7FFF + (bits >> 16 & 1);
    /* Rounding or cutting a NaN could leave an infinity, so its quiet bit is set. */
    return ((rounded & ~is_nan) | ((bits | 0x400000) & is_nan)) >> 16;
}

INLINE void to_16_bits_step(swiglu_type type, const float *from, uint16_t *to, size_t i, size_t n) {
    const vf x = v_load_some(from + i, n);
    uint16_t shorts[LANES];
    if (type == SWIGLU_F16)
        v_store_f16(shorts, x);
    else
        v_store_u16(shorts, rounded_to_bf16(x));
    memcpy(to + i, shorts, n * sizeof *to);
}

INLINE void to_f32_step(swiglu_type type, const uint8_t *from, float *to, size_t i, size_t n) {
    const size_t size = type == SWIGLU_F8_E4M3 ? 1 : 2;
    uint16_t values[LANES] = {0};
    memcpy(values, from + i * size, n * size);
    v_store_some(to + i, load_floats(type, values), n);
}

static inline void to_16_bits(swiglu_type type, size_t n, const float *from, uint16_t *to) {
    FOR_EACH_VECTOR(n, to_16_bits_step, type, from, to);
}

INLINE void round_step(const float *from, float *to, size_t i, size_t n) {
    v_store_some(to + i, (vf)(rounded_to_bf16(v_load_some(from + i, n)) << 16), n);
}

static inline void round_rows(const row_copy *rows, bool narrow) {
    const row_copy r = *rows;
    for (size_t row = 0; row < r.rows; row++) {
        const float *from = r.from + row * r.from_stride;
        float *to = r.to + row * r.to_stride;
        if (narrow)
            FOR_EACH_VECTOR(r.width, to_16_bits_step, SWIGLU_BF16, from, (uint16_t *)to);
        else
            FOR_EACH_VECTOR(r.width, round_step, from, to);
    }
}

static inline void to_f32(swiglu_type type, size_t n, const void *from, float *to) {
    if (type == SWIGLU_F16)
        FOR_EACH_VECTOR(n, to_f32_step, SWIGLU_F16, from, to);
    else if (type == SWIGLU_BF16)
        FOR_EACH_VECTOR(n, to_f32_step, SWIGLU_BF16, from, to);
    else
        FOR_EACH_VECTOR(n, to_f32_step, SWIGLU_F8_E4M3, from, to);
}

#endif
