/* What the portable path and SIMD128 share: four lanes, in the compiler's own vector operators. */
#ifndef SWIGLU_SIMD_GENERIC_H
#define SWIGLU_SIMD_GENERIC_H

#define LANES 4
#include "simd/vector.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "swiglu needs a little-endian CPU"
#endif

enum { ACCUMULATORS = 12, DOT_IN_16_BITS = 1, DOT_SIGNED = 0 };

typedef double wide_floats __attribute__((vector_size(LANES * 8)));
typedef uint8_t narrow_8 __attribute__((vector_size(LANES)));

/* The product is exact in double. That is as good as an FMA but for a rare second rounding, and far
 * faster than fmaf where the CPU has none. */
INLINE vf v_fma(vf a, vf b, vf c) {
    return __builtin_convertvector(__builtin_convertvector(a, wide_floats) *
                                           __builtin_convertvector(b, wide_floats) +
                                       __builtin_convertvector(c, wide_floats),
                                   vf);
}

INLINE void v_have_by_now(vu x) { (void)x; }

INLINE vi in_order(vi x) { return x; }
INLINE vf v_accumulate(vf a, vf b, vf c) { return v_multiply_add(a, b, c); }
INLINE vf v_multiply_add(vf a, vf b, vf c) { return a * b + c; }
INLINE vu select_bits(vi mask, vu yes, vu no) { return ((vu)mask & yes) | (~(vu)mask & no); }
INLINE vf v_if_less(vf a, vf b, vf yes, vf no) { return (vf)select_bits(a < b, (vu)yes, (vu)no); }
INLINE vf v_ldexp(vf x, vf n) { return v_ldexp_in_two_steps(x, n); }
INLINE vu v_shift_right(vu x, unsigned count) { return x >> count; }

INLINE uint32_t v_max_across(vu x) {
    return (uint32_t)max_size(max_size(x[0], x[1]), max_size(x[2], x[3]));
}

INLINE uint32_t v_sum_across(vu x) { return x[0] + x[1] + x[2] + x[3]; }

INLINE float v_add_across(vf x) { return (x[0] + x[1]) + (x[2] + x[3]); }

INLINE vu v_load_u16(const void *from) {
    narrow_16 x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, vu);
}

INLINE void v_store_u16(void *to, vu x) {
    const narrow_16 low = __builtin_convertvector(x, narrow_16);
    memcpy(to, &low, sizeof low);
}

INLINE vu v_load_u8(const void *from) {
    narrow_8 x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, vu);
}

INLINE void v_store_u8(void *to, vu x) {
    const narrow_8 low = __builtin_convertvector(x, narrow_8);
    memcpy(to, &low, sizeof low);
}

/* Neither direction computes with an f32 subnormal, which may be flushed. */
enum { REBIAS = (127 - 15) << 23 };

INLINE vf v_load_f16(const void *from) {
    const vu f16 = v_load_u16(from);
    const vi size = (vi)(f16 & 0x7FFF);
    vu bits = ((vu)size << 13) + REBIAS;
    bits = select_bits(size >= 0x7C00, bits + REBIAS, bits);
    bits = select_bits(size < 0x0400, (vu)(v_to_float(size) * 0x1p-24F), bits);
    return (vf)(bits | (f16 & 0x8000) << 16);
}

INLINE void v_store_f16(void *to, vf x) {
    const vf size = v_abs(x);
    const vu bits = (vu)size;
    vu f16 = (bits - REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
    /* Floats from 0.5 to 1 are spaced as f16's subnormals are, so the sum rounds to those. */
    f16 = select_bits(size < 0x1p-14F, (vu)(size + 0.5F) - (vu)v_splat(0.5F), f16);
    f16 = select_bits(size >= 0x1p16F, v_splat_bits(0x7C00), f16);
    f16 = select_bits(bits > 0x7F800000, 0x7E00 | (bits >> 13 & 0x3FF), f16);
    v_store_u16(to, f16 | ((vu)x >> 16 & 0x8000));
}

INLINE narrow_16 v_load_i8(const void *from) {
    return __builtin_convertvector((vi)(v_load_u8(from) << 24) >> 24, narrow_16);
}

INLINE vu v_load_table(const uint8_t table[16]) { return v_load_bits(table); }

INLINE vu v_join(const four_lanes fours[LANES / 4]) { return fours[0]; }

INLINE void v_transpose_fours(const vu rows[4], bool twins, vu columns[4]) {
    (void)twins;
    UNROLLED for (size_t i = 0; i < 4; i++) {
        columns[i] = (vu){rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
    }
}

INLINE vi v_dot_bytes(vi partial, vu codes, vu inputs) {
    const vh even = (vh)((vs)((vh)inputs << 8) >> 8), odd = (vh)((vs)inputs >> 8);
    return (vi)((vh)partial + ((vh)codes & 0xFF) * even + ((vh)codes >> 8) * odd);
}

#endif
