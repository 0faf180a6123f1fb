/* AArch64 NEON: 32 registers of 4 lanes. */
#ifndef SWIGLU_SIMD_NEON_H
#define SWIGLU_SIMD_NEON_H

#include <arm_neon.h>

#define LANES 4
#define HAS_PRODUCT_BY_LANE
#ifdef HAS_DOT
#define HAS_OWN_DOT_QUAD
#define STARTS_FROM_ROUNDER 1
#endif
#include "simd/vector.h"

enum { ACCUMULATORS = 24, DOT_SIGNED = 1 };
#ifdef HAS_DOT
enum { DOT_IN_16_BITS = 0 };
#else
enum { DOT_IN_16_BITS = 1 };
#endif

INLINE vf v_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }

/* Clang keeps to the order by itself, and spills if it is held to it. */
INLINE void v_have_by_now(vu x) { (void)x; }

INLINE vi in_order(vi x) {
#if !defined(SWIGLU_COMPACT) && !defined(__clang__)
    __asm__ volatile("" : "+w"(x));
#endif
    return x;
}

/* Given an intrinsic, compilers copy b to every lane first, and load so early that sums spill. */
INLINE vf v_accumulate_splat(vf a, vf b, vf c) {
#ifdef SWIGLU_COMPACT
    return v_fma(a, b, c);
#else
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(a), "w"(b[0]));
    return c;
#endif
}

INLINE vf v_accumulate(vf a, vf b, vf c) { return v_multiply_add(a, b, c); }
INLINE vf v_multiply_add(vf a, vf b, vf c) { return v_fma(a, b, c); }
INLINE vf v_at_least(vf x, vf bound) { return vmaxq_f32(x, bound); }
INLINE vf v_at_most(vf x, vf bound) { return vminq_f32(x, bound); }
INLINE vf v_if_less(vf a, vf b, vf yes, vf no) { return vbslq_f32(vcltq_f32(a, b), yes, no); }
INLINE vf v_ldexp(vf x, vf n) { return v_ldexp_in_two_steps(x, n); }
INLINE vu v_shift_right(vu x, unsigned count) { return x >> count; }
INLINE vu v_max_unsigned(vu a, vu b) { return vmaxq_u32(a, b); }
INLINE uint32_t v_max_across(vu x) { return vmaxvq_u32(x); }
INLINE uint32_t v_sum_across(vu x) { return vaddvq_u32(x); }

INLINE float v_add_across(vf x) { return vaddvq_f32(x); }

INLINE vf v_load_f16(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))); }
INLINE void v_store_f16(void *to, vf x) { vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(x))); }
INLINE vu v_load_u16(const void *from) { return vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))); }
INLINE void v_store_u16(void *to, vu x) { vst1_u8(to, vreinterpret_u8_u16(vmovn_u32(x))); }

INLINE vu v_load_u8(const void *from) {
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE void v_store_u8(void *to, vu x) {
    const uint16x4_t shorts = vmovn_u32(x);
    const uint32_t bytes =
        vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(shorts, shorts))), 0);
    memcpy(to, &bytes, sizeof bytes);
}

INLINE narrow_16 v_load_i8(const void *from) {
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (narrow_16)vget_low_s16(vmovl_s8(vcreate_s8(bytes)));
}

INLINE vu v_load_table(const uint8_t table[16]) { return (vu)vld1q_u8(table); }
INLINE vu v_lookup(vu table, vu bytes) {
    return (vu)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)bytes);
}

INLINE void v_interleave(vu a, vu b, vu to[2]) {
    to[0] = (vu)vzip1q_u8((uint8x16_t)a, (uint8x16_t)b);
    to[1] = (vu)vzip2q_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE vu v_join(const four_lanes fours[LANES / 4]) { return fours[0]; }

INLINE vu v_repeat_byte(vu x, unsigned byte) {
    return v_lookup(x, ((vu){0, 4, 8, 12} + byte) * 0x01010101U);
}

INLINE void v_transpose_fours(const vu rows[4], bool twins, vu columns[4]) {
    (void)twins;
    const uint32x4x2_t even = vzipq_u32(rows[0], rows[2]), odd = vzipq_u32(rows[1], rows[3]);
    columns[0] = vzip1q_u32(even.val[0], odd.val[0]);
    columns[1] = vzip2q_u32(even.val[0], odd.val[0]);
    columns[2] = vzip1q_u32(even.val[1], odd.val[1]);
    columns[3] = vzip2q_u32(even.val[1], odd.val[1]);
}

INLINE vi v_dot_bytes(vi partial, vu codes, vu inputs) {
    const int8x16_t a = (int8x16_t)codes;
    const int8x16_t b = (int8x16_t)inputs;
#ifdef HAS_DOT
    return vdotq_s32(partial, a, b);
#else
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return (vi)vaddq_s16((int16x8_t)partial, pairs);
#endif
}

#ifdef HAS_DOT
/* One load serves four quads, since the instruction picks a lane. */
INLINE vi v_dot_quad(vi partial, vu codes, const int8_t *inputs, size_t quad, bool shared) {
    const int8x16_t a = (int8x16_t)codes, four_quads = vld1q_s8(inputs + quad / 4 * 16);
    switch (quad % 4) {
    case 0: partial = vdotq_laneq_s32(partial, a, four_quads, 0); break;
    case 1: partial = vdotq_laneq_s32(partial, a, four_quads, 1); break;
    case 2: partial = vdotq_laneq_s32(partial, a, four_quads, 2); break;
    default: partial = vdotq_laneq_s32(partial, a, four_quads, 3);
    }
    return shared ? in_order(partial) : partial;
}

/* Converting an integer takes as long as two other instructions. A sum that starts from these bits
 * is a float already, ROUNDER too large, and a load starts it at no cost to the vector units. */
INLINE vi v_rounder_start(void) {
    static const vf rounder = {ROUNDER, ROUNDER, ROUNDER, ROUNDER};
    return (vi)v_reload((const vu *)&rounder);
}
#endif

INLINE vi v_dot_shorts(vi sum, vu a, vu b) {
    const int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return sum + vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                            vmull_high_s16(left, right));
}

INLINE vi v_add_shorts(vi partial) { return vpaddlq_s16((int16x8_t)partial); }

#endif
