/* WebAssembly's SIMD128. It has no FMA, so its arithmetic is the portable path's. The relaxed
 * instructions are left alone, as their results depend on the host. */
#ifndef SWIGLU_SIMD_SIMD128_H
#define SWIGLU_SIMD_SIMD128_H

#include <wasm_simd128.h>

#include "simd/generic.h"

INLINE vu v_max_unsigned(vu a, vu b) { return (vu)wasm_u32x4_max((v128_t)a, (v128_t)b); }

/* These give the first operand if either is NaN. */
INLINE vf v_at_least(vf x, vf bound) { return (vf)wasm_f32x4_pmax((v128_t)x, (v128_t)bound); }
INLINE vf v_at_most(vf x, vf bound) { return (vf)wasm_f32x4_pmin((v128_t)x, (v128_t)bound); }

INLINE vu v_lookup(vu table, vu bytes) {
    return (vu)wasm_i8x16_swizzle((v128_t)table, (v128_t)bytes);
}

INLINE vu v_repeat_byte(vu x, unsigned byte) {
    return v_lookup(x, ((vu){0, 4, 8, 12} + byte) * 0x01010101U);
}

INLINE vi v_dot_shorts(vi sum, vu a, vu b) {
    return sum + (vi)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
}

INLINE vi v_add_shorts(vi partial) { return (vi)wasm_i32x4_extadd_pairwise_i16x8((v128_t)partial); }

#endif
