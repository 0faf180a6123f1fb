/* What AVX2 and AVX-512 share. */
#ifndef SWIGLU_SIMD_X86_H
#define SWIGLU_SIMD_X86_H

#include <immintrin.h>

#define HAS_OWN_LOAD_S8
#define HAS_OWN_UNZIP
#include "simd/vector.h"

/* For Windows, GCC spills vectors with aligned moves to a stack that it has not aligned (its bug
 * 54412). These assembler macros make every such move an unaligned one, which is no slower. */
#if defined(_WIN64) && !defined(__clang__)
#define UNALIGN(from, to) ".macro " from " operands:vararg\n" to " \\operands\n.endm\n"
__asm__(UNALIGN("vmovaps", "vmovups") UNALIGN("vmovapd", "vmovupd") UNALIGN("vmovdqa", "vmovdqu")
            UNALIGN("vmovdqa32", "vmovdqu32") UNALIGN("vmovdqa64", "vmovdqu64"));
#endif

#ifdef HAS_VNNI
enum { DOT_IN_16_BITS = 0, DOT_SIGNED = 0 };
#else
enum { DOT_IN_16_BITS = 1, DOT_SIGNED = 0 };
#endif

INLINE void v_have_by_now(vu x) {
#ifndef SWIGLU_COMPACT
    __asm__ volatile("" : : "v"(x));
#endif
    (void)x;
}

INLINE vi in_order(vi x) {
#ifndef SWIGLU_COMPACT
    __asm__ volatile("" : "+v"(x));
#endif
    return x;
}

static const uint8_t lane_starts[16] = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};

INLINE __m128i load_128(const void *from) { return _mm_loadu_si128((const __m128i_u *)from); }

INLINE __m256i join_128(const four_lanes fours[2]) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256((__m128i)fours[0]), (__m128i)fours[1], 1);
}

INLINE uint32_t max_across_256(__m256i x) {
    __m128i m = _mm_max_epu32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    m = _mm_max_epu32(m, _mm_shuffle_epi32(m, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(m, _mm_shuffle_epi32(m, 0xB1)));
}

INLINE uint32_t sum_across_256(__m256i x) {
    __m128i s = _mm_add_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    s = _mm_add_epi32(s, _mm_shuffle_epi32(s, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(s, _mm_shuffle_epi32(s, 0xB1)));
}

INLINE float add_across_256(__m256 x) {
    __m128 s = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    s += _mm_movehl_ps(s, s);
    return s[0] + s[1];
}

INLINE vf v_multiply_add(vf a, vf b, vf c) { return v_fma(a, b, c); }

/* Given an intrinsic, GCC copies a tile's sums from register to register around it. Given the
 * instruction, it leaves them where they are. */
#if defined(__clang__) || defined(SWIGLU_COMPACT)
#define ADD_IN_PLACE(instruction, sum, a, b, intrinsic)                                            \
    sum = (__typeof__(sum))in_order((vi)(intrinsic))
#else
#define ADD_IN_PLACE(instruction, sum, a, b, intrinsic)                                            \
    __asm__ volatile(instruction " {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "vm"(b))
#endif

INLINE vf v_accumulate(vf a, vf b, vf c) {
    ADD_IN_PLACE("vfmadd231ps", c, a, b, v_fma(a, b, c));
    return c;
}

#endif
