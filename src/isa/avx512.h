/* AVX-512 F, DQ, BW and VL: 32 registers of 16 lanes. */
#ifndef SWIGLU_ISA_AVX512_H
#define SWIGLU_ISA_AVX512_H

#define LANES 16
#include "isa/x86.h"

enum { ACCUMULATORS = 24, DOT_VECTORS = 2 };

INLINE vf v_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }

/* x86 gives the second operand if either is NaN. */
INLINE vf v_at_least(vf x, vf bound) { return _mm512_max_ps(bound, x); }
INLINE vf v_at_most(vf x, vf bound) { return _mm512_min_ps(bound, x); }

INLINE vf v_if_less(vf a, vf b, vf yes, vf no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

INLINE vf v_ldexp(vf x, vf n) { return _mm512_scalef_ps(x, n); }
INLINE vu v_max_unsigned(vu a, vu b) { return (vu)_mm512_max_epu32((__m512i)a, (__m512i)b); }

INLINE __m256i low_half(vu x) { return _mm512_castsi512_si256((__m512i)x); }
INLINE __m256i high_half(vu x) { return _mm512_extracti64x4_epi64((__m512i)x, 1); }

INLINE uint32_t v_max_across(vu x) {
    return max_across_256(_mm256_max_epu32(low_half(x), high_half(x)));
}

INLINE uint32_t v_sum_across(vu x) {
    return sum_across_256(_mm256_add_epi32(low_half(x), high_half(x)));
}

INLINE __m256i load_256(const void *from) { return _mm256_loadu_si256((const __m256i_u *)from); }
INLINE vf v_load_f16(const void *from) { return _mm512_cvtph_ps(load_256(from)); }
INLINE vu v_load_u16(const void *from) { return (vu)_mm512_cvtepu16_epi32(load_256(from)); }
INLINE vu v_load_u8(const void *from) { return (vu)_mm512_cvtepu8_epi32(load_128(from)); }

INLINE void v_store_f16(void *to, vf x) {
    _mm256_storeu_si256(to, _mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void v_store_u16(void *to, vu x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}

INLINE void v_store_u8(void *to, vu x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x)); }

INLINE vu v_lookup(const uint8_t table[16], vu bytes) {
    return (vu)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), (__m512i)bytes);
}

INLINE void v_load_columns(const uint8_t *from, size_t stride, vu words[4]) {
    __m512i rows[4]; /* rows[i] has rows i, i + 4, i + 8 and i + 12 */
    UNROLLED for (size_t i = 0; i < 4; i++) {
        const uint8_t *row = from + i * stride;
        rows[i] = _mm512_castsi128_si512(load_128(row));
        rows[i] = _mm512_inserti32x4(rows[i], load_128(row + 4 * stride), 1);
        rows[i] = _mm512_inserti32x4(rows[i], load_128(row + 8 * stride), 2);
        rows[i] = _mm512_inserti32x4(rows[i], load_128(row + 12 * stride), 3);
    }
    const __m512i low01 = _mm512_unpacklo_epi32(rows[0], rows[1]);
    const __m512i low23 = _mm512_unpacklo_epi32(rows[2], rows[3]);
    const __m512i high01 = _mm512_unpackhi_epi32(rows[0], rows[1]);
    const __m512i high23 = _mm512_unpackhi_epi32(rows[2], rows[3]);
    words[0] = (vu)_mm512_unpacklo_epi64(low01, low23);
    words[1] = (vu)_mm512_unpackhi_epi64(low01, low23);
    words[2] = (vu)_mm512_unpacklo_epi64(high01, high23);
    words[3] = (vu)_mm512_unpackhi_epi64(high01, high23);
}

INLINE vi v_dot_step(vi partial, vu codes, vu inputs) {
#if !defined(HAS_VNNI)
    return (vi)_mm512_add_epi16((__m512i)partial,
                                _mm512_maddubs_epi16((__m512i)codes, (__m512i)inputs));
#elif defined(SWIGLU_EMULATE_VNNI)
    return v_dot_step_by_bytes(partial, codes, inputs);
#else
    return (vi)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)codes, (__m512i)inputs);
#endif
}

INLINE vi v_dot_widen(vi partial, int16_t factor) {
    return (vi)_mm512_madd_epi16((__m512i)partial, _mm512_set1_epi16(factor));
}

#endif
