/* AVX2 with FMA and F16C: 16 registers of 8 lanes. */
#ifndef SWIGLU_SIMD_AVX2_H
#define SWIGLU_SIMD_AVX2_H

#define LANES 8
#define HAS_SIGNED_DOT 1
#include "simd/x86.h"

enum { ACCUMULATORS = 12 };

INLINE vf v_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }

/* x86 gives the second operand if either is NaN. */
INLINE vf v_at_least(vf x, vf bound) { return _mm256_max_ps(bound, x); }
INLINE vf v_at_most(vf x, vf bound) { return _mm256_min_ps(bound, x); }

INLINE vf v_if_less(vf a, vf b, vf yes, vf no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

INLINE vf v_ldexp(vf x, vf n) { return v_ldexp_in_two_steps(x, n); }

INLINE vu v_shift_right(vu x, unsigned count) {
    if (__builtin_constant_p(count)) return x >> count;
    return (vu)_mm256_srlv_epi32((__m256i)x, (__m256i)v_splat_bits(count));
}

INLINE vu v_max_unsigned(vu a, vu b) { return (vu)_mm256_max_epu32((__m256i)a, (__m256i)b); }
INLINE uint32_t v_max_across(vu x) { return max_across_256((__m256i)x); }
INLINE uint32_t v_sum_across(vu x) { return sum_across_256((__m256i)x); }

INLINE float v_add_across(vf x) { return add_across_256(x); }

INLINE vf v_load_f16(const void *from) { return _mm256_cvtph_ps(load_128(from)); }
INLINE vu v_load_u16(const void *from) { return (vu)_mm256_cvtepu16_epi32(load_128(from)); }
INLINE vi v_load_s8(const void *from) { return (vi)_mm256_cvtepi8_epi32(_mm_loadu_si64(from)); }
INLINE vu v_load_u8(const void *from) { return (vu)_mm256_cvtepu8_epi32(_mm_loadu_si64(from)); }

INLINE void v_store_f16(void *to, vf x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

/* Packing saturates, so x must fit 16 bits. */
INLINE __m128i narrow(vu x) {
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                            _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE void v_store_u16(void *to, vu x) { _mm_storeu_si128(to, narrow(x & 0xFFFF)); }

INLINE void v_store_u8(void *to, vu x) {
    const __m128i shorts = narrow(x & 0xFF);
    _mm_storeu_si64(to, _mm_packus_epi16(shorts, shorts));
}

INLINE narrow_16 v_load_i8(const void *from) {
    return (narrow_16)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

INLINE vu v_load_table(const uint8_t table[16]) {
    return (vu)_mm256_broadcastsi128_si256(load_128(table));
}

INLINE vu v_lookup(vu table, vu bytes) {
    return (vu)_mm256_shuffle_epi8((__m256i)table, (__m256i)bytes);
}

INLINE void v_interleave(vu a, vu b, vu to[2]) {
    to[0] = (vu)_mm256_unpacklo_epi8((__m256i)a, (__m256i)b);
    to[1] = (vu)_mm256_unpackhi_epi8((__m256i)a, (__m256i)b);
}

INLINE vu v_join(const four_lanes fours[LANES / 4]) { return (vu)join_128(fours); }

INLINE void v_unzip(vu a, vu b, vu to[2]) {
    to[0] = (vu)_mm256_shuffle_ps((vf)a, (vf)b, 0x88);
    to[1] = (vu)_mm256_shuffle_ps((vf)a, (vf)b, 0xDD);
}

INLINE vu v_repeat_byte(vu x, unsigned byte) {
    return v_lookup(x, v_load_table(lane_starts) + byte * 0x01010101U);
}

INLINE void v_transpose_fours(const vu rows[4], bool twins, vu columns[4]) {
    if (twins) {
        columns[0] = (vu)_mm256_shuffle_ps((vf)rows[0], (vf)rows[2], 0x00);
        columns[1] = (vu)_mm256_shuffle_ps((vf)rows[0], (vf)rows[2], 0x55);
        columns[2] = (vu)_mm256_shuffle_ps((vf)rows[0], (vf)rows[2], 0xAA);
        columns[3] = (vu)_mm256_shuffle_ps((vf)rows[0], (vf)rows[2], 0xFF);
        return;
    }
    const __m256i low01 = _mm256_unpacklo_epi32((__m256i)rows[0], (__m256i)rows[1]);
    const __m256i low23 = _mm256_unpacklo_epi32((__m256i)rows[2], (__m256i)rows[3]);
    const __m256i high01 = _mm256_unpackhi_epi32((__m256i)rows[0], (__m256i)rows[1]);
    const __m256i high23 = _mm256_unpackhi_epi32((__m256i)rows[2], (__m256i)rows[3]);
    columns[0] = (vu)_mm256_unpacklo_epi64(low01, low23);
    columns[1] = (vu)_mm256_unpackhi_epi64(low01, low23);
    columns[2] = (vu)_mm256_unpacklo_epi64(high01, high23);
    columns[3] = (vu)_mm256_unpackhi_epi64(high01, high23);
}

INLINE vi v_dot_bytes(vi partial, vu codes, vu inputs) {
#if !defined(HAS_VNNI)
    return in_order((vi)_mm256_add_epi16((__m256i)partial,
                                         _mm256_maddubs_epi16((__m256i)codes, (__m256i)inputs)));
#elif defined(SWIGLU_EMULATE_VNNI)
    return v_dot_bytes_by_shifts(partial, codes, inputs);
#else
    ADD_IN_PLACE("%{vex%} vpdpbusd", partial, codes, inputs,
                 _mm256_dpbusd_avx_epi32((__m256i)partial, (__m256i)codes, (__m256i)inputs));
    return partial;
#endif
}

INLINE vi v_dot_shorts(vi sum, vu a, vu b) {
    return in_order(sum + (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}

INLINE vi v_add_shorts(vi partial) {
    return (vi)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
}

/* The codes' signs move to the inputs, and two products then fit a short. */
INLINE vi v_dot_signed(vi sum, vu codes, vu inputs) {
    const __m256i sizes = _mm256_abs_epi8((__m256i)codes);
    return sum + v_add_shorts((vi)_mm256_maddubs_epi16(
                     sizes, _mm256_sign_epi8((__m256i)inputs, (__m256i)codes)));
}

#endif
