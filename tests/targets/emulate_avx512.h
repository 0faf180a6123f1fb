/* Included ahead of the AVX-512 units by SWIGLU_EMULATE_AVX512, so that they run on any CPU with
 * AVX2. SIMDe has most of the intrinsics; those here it lacks, or rounds differently. */
#ifndef TESTS_EMULATE_AVX512_H
#define TESTS_EMULATE_AVX512_H

#include <immintrin.h>
#include <math.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

typedef uint32_t words_16 __attribute__((vector_size(64)));
typedef uint16_t halves_16 __attribute__((vector_size(32)));
typedef uint8_t bytes_16 __attribute__((vector_size(16)));
typedef int8_t signed_bytes_16 __attribute__((vector_size(16)));

static inline __m512 emulated_from_f16(__m256i x) {
    simde__m512_private result;
    result.m256[0] = _mm256_cvtph_ps(_mm256_extracti128_si256(x, 0));
    result.m256[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1));
    return simde__m512_from_private(result);
}

static inline __m256i emulated_to_f16(__m512 x) {
    const simde__m512_private halves = simde__m512_to_private(x);
    return _mm256_set_m128i(_mm256_cvtps_ph(halves.m256[1], _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(halves.m256[0], _MM_FROUND_TO_NEAREST_INT));
}

/* In double, where the power of two cannot overflow. */
static inline __m512 emulated_scalef(__m512 x, __m512 n) {
    for (int i = 0; i < 16; i++) x[i] = (float)(x[i] * exp2(floorf(n[i])));
    return x;
}

/* As Intel's manual has it: an FMA of the high halves, and then one of the low. */
static inline __m512 emulated_pair_product(__m512 sum, words_16 a, words_16 b) {
    sum = _mm512_fmadd_ps((__m512)(a & 0xFFFF0000), (__m512)(b & 0xFFFF0000), sum);
    return _mm512_fmadd_ps((__m512)(a << 16), (__m512)(b << 16), sum);
}

/* To nearest, with subnormals flushed and NaNs made quiet. */
static inline halves_16 emulated_to_bf16(__m512 x) {
    const words_16 bits = (words_16)x, magnitude = bits & 0x7FFFFFFF;
    const words_16 is_nan = (words_16)(magnitude > 0x7F800000);
    const words_16 is_tiny = (words_16)(magnitude < 0x00800000);
    const words_16 rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & ~(is_tiny >> 1);
    return __builtin_convertvector(((rounded & ~is_nan) | ((bits | 0x400000) & is_nan)) >> 16,
                                   halves_16);
}

static inline words_16 emulated_two_to_bf16(__m512 high, __m512 low) {
    const halves_16 halves[2] = {emulated_to_bf16(low), emulated_to_bf16(high)};
    words_16 both;
    __builtin_memcpy(&both, halves, sizeof both);
    return both;
}

#undef _mm512_cvtne2ps_pbh
#undef _mm512_dpbf16_ps
#undef _mm512_madd_epi16
#undef _mm512_maskz_cvtps_ph
#undef _mm512_scalef_ps
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define __m512bh words_16
#define _mm512_cvtepi32_epi16(x) ((__m256i) __builtin_convertvector((words_16)(x), halves_16))
#define _mm512_cvtepi32_epi8(x) ((__m128i) __builtin_convertvector((words_16)(x), bytes_16))
#define _mm512_cvtepi8_epi32(x) __builtin_convertvector((signed_bytes_16)(x), words_16)
#define _mm512_cvtepu16_epi32(x) __builtin_convertvector((halves_16)(x), words_16)
#define _mm512_cvtepu8_epi32(x) __builtin_convertvector((bytes_16)(x), words_16)
#define _mm512_cvtne2ps_pbh emulated_two_to_bf16
#define _mm512_cvtph_ps emulated_from_f16
#define _mm512_dpbf16_ps emulated_pair_product
#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* its alias has the wrong arguments */
#define _mm512_maskz_cvtps_ph(all_lanes, x, to_nearest) emulated_to_f16(x)
#define _mm512_scalef_ps emulated_scalef
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
