/* AVX-512 F, DQ, BW and VL: 32 registers of 16 lanes. */
#ifndef SWIGLU_SIMD_AVX512_H
#define SWIGLU_SIMD_AVX512_H

#define LANES 16
/* GCC does not fold a broadcast into the dot instruction by itself. */
#if defined(HAS_VNNI) && !defined(SWIGLU_EMULATE_VNNI) && !defined(SWIGLU_COMPACT) &&              \
    !defined(__clang__)
#define HAS_OWN_DOT_QUAD
#endif
#define HAS_PERMUTATIONS
#include "simd/x86.h"

enum { ACCUMULATORS = 24 };

INLINE vf v_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }

#ifdef HAS_BF16_PAIRS
/* The same bits as an FMA of the high values and then one of the low, with subnormals flushed. */
INLINE vf v_accumulate_pairs(vf a, vf b, vf c) {
    ADD_IN_PLACE("vdpbf16ps", c, a, b, _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b));
    return c;
}

/* Each lane's two values, rounded to the nearest bf16, with subnormals flushed. */
INLINE vu v_round_to_pairs(vf low, vf high) {
    const vu in_turn = v_lane_numbers() * 0x10001 + (LANES << 16);
    return (vu)_mm512_permutexvar_epi16((__m512i)in_turn, (__m512i)_mm512_cvtne2ps_pbh(high, low));
}
#endif

/* x86 gives the second operand if either is NaN. */
INLINE vf v_at_least(vf x, vf bound) { return _mm512_max_ps(bound, x); }
INLINE vf v_at_most(vf x, vf bound) { return _mm512_min_ps(bound, x); }

INLINE vf v_if_less(vf a, vf b, vf yes, vf no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

INLINE vf v_ldexp(vf x, vf n) { return _mm512_scalef_ps(x, n); }

INLINE vu v_shift_right(vu x, unsigned count) {
    if (__builtin_constant_p(count)) return x >> count;
    return (vu)_mm512_srlv_epi32((__m512i)x, (__m512i)v_splat_bits(count));
}

INLINE vu v_max_unsigned(vu a, vu b) { return (vu)_mm512_max_epu32((__m512i)a, (__m512i)b); }

INLINE __m256i low_256(vu x) { return _mm512_castsi512_si256((__m512i)x); }
INLINE __m256i high_256(vu x) { return _mm512_extracti64x4_epi64((__m512i)x, 1); }

INLINE uint32_t v_max_across(vu x) {
    return max_across_256(_mm256_max_epu32(low_256(x), high_256(x)));
}

INLINE uint32_t v_sum_across(vu x) {
    return sum_across_256(_mm256_add_epi32(low_256(x), high_256(x)));
}

INLINE float v_add_across(vf x) {
    return add_across_256((__m256)low_256((vu)x) + (__m256)high_256((vu)x));
}

INLINE __m256i load_256(const void *from) { return _mm256_loadu_si256((const __m256i_u *)from); }
INLINE vf v_load_f16(const void *from) { return _mm512_cvtph_ps(load_256(from)); }
INLINE vu v_load_u16(const void *from) { return (vu)_mm512_cvtepu16_epi32(load_256(from)); }
INLINE vi v_load_s8(const void *from) { return (vi)_mm512_cvtepi8_epi32(load_128(from)); }
INLINE vu v_load_u8(const void *from) { return (vu)_mm512_cvtepu8_epi32(load_128(from)); }

INLINE void v_store_f16(void *to, vf x) {
    _mm256_storeu_si256(to, _mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void v_store_u16(void *to, vu x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}

INLINE void v_store_u8(void *to, vu x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x)); }

INLINE narrow_16 v_load_i8(const void *from) {
    return (narrow_16)_mm256_cvtepi8_epi16(load_128(from));
}

INLINE vu v_load_table(const uint8_t table[16]) {
    return (vu)_mm512_broadcast_i32x4(load_128(table));
}

INLINE vu v_lookup(vu table, vu bytes) {
    return (vu)_mm512_shuffle_epi8((__m512i)table, (__m512i)bytes);
}

INLINE void v_interleave(vu a, vu b, vu to[2]) {
    to[0] = (vu)_mm512_unpacklo_epi8((__m512i)a, (__m512i)b);
    to[1] = (vu)_mm512_unpackhi_epi8((__m512i)a, (__m512i)b);
}

INLINE vu v_join(const four_lanes fours[LANES / 4]) {
    return (vu)_mm512_inserti64x4(_mm512_castsi256_si512(join_128(fours)), join_128(fours + 2), 1);
}

INLINE void v_unzip(vu a, vu b, vu to[2]) {
    to[0] = (vu)_mm512_shuffle_ps((vf)a, (vf)b, 0x88);
    to[1] = (vu)_mm512_shuffle_ps((vf)a, (vf)b, 0xDD);
}

INLINE vu v_repeat_byte(vu x, unsigned byte) {
    return v_lookup(x, v_load_table(lane_starts) + byte * 0x01010101U);
}

INLINE __m512i load_two_rows(const uint8_t *from, size_t apart) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(load_256(from)), load_256(from + apart), 1);
}

/* Each of quarters[i] gets its 16 bytes of four rows that are `apart`. Rows are often a power of
 * two apart, and 16 of them do not fit their one cache set, so four are read whole before the next.
 */
INLINE void load_four_rows(const uint8_t *from, size_t apart, size_t count, __m512i quarters[4]) {
    if (count == 4) {
        __m512i rows = _mm512_castsi128_si512(load_128(from));
        rows = _mm512_inserti32x4(rows, load_128(from + apart), 1);
        rows = _mm512_inserti32x4(rows, load_128(from + 2 * apart), 2);
        quarters[0] = _mm512_inserti32x4(rows, load_128(from + 3 * apart), 3);
        return;
    }
    UNROLLED for (size_t i = 0; i < count / 4; i += 2) {
        const __m512i upper = load_two_rows(from + 16 * i, apart);
        const __m512i lower = load_two_rows(from + 16 * i + 2 * apart, apart);
        quarters[i] = _mm512_shuffle_i32x4(upper, lower, 0x88);
        quarters[i + 1] = _mm512_shuffle_i32x4(upper, lower, 0xDD);
    }
}

INLINE void v_transpose_fours(const vu rows[4], bool twins, vu columns[4]) {
    if (twins) {
        columns[0] = (vu)_mm512_shuffle_ps((vf)rows[0], (vf)rows[2], 0x00);
        columns[1] = (vu)_mm512_shuffle_ps((vf)rows[0], (vf)rows[2], 0x55);
        columns[2] = (vu)_mm512_shuffle_ps((vf)rows[0], (vf)rows[2], 0xAA);
        columns[3] = (vu)_mm512_shuffle_ps((vf)rows[0], (vf)rows[2], 0xFF);
        return;
    }
    const __m512i low01 = _mm512_unpacklo_epi32((__m512i)rows[0], (__m512i)rows[1]);
    const __m512i low23 = _mm512_unpacklo_epi32((__m512i)rows[2], (__m512i)rows[3]);
    const __m512i high01 = _mm512_unpackhi_epi32((__m512i)rows[0], (__m512i)rows[1]);
    const __m512i high23 = _mm512_unpackhi_epi32((__m512i)rows[2], (__m512i)rows[3]);
    columns[0] = (vu)_mm512_unpacklo_epi64(low01, low23);
    columns[1] = (vu)_mm512_unpackhi_epi64(low01, low23);
    columns[2] = (vu)_mm512_unpacklo_epi64(high01, high23);
    columns[3] = (vu)_mm512_unpackhi_epi64(high01, high23);
}

INLINE void v_load_columns(const uint8_t *from, size_t stride, size_t count, vu *words) {
    __m512i rows[4][4]; /* rows[i] has rows i, i + 4, i + 8 and i + 12 */
    UNROLLED for (size_t i = 0; i < 4; i++) {
        load_four_rows(from + i * stride, 4 * stride, count, rows[i]);
    }
    UNROLLED for (size_t i = 0; i < count / 4; i++) {
        v_transpose_fours((vu[]){(vu)rows[0][i], (vu)rows[1][i], (vu)rows[2][i], (vu)rows[3][i]},
                          false, words + 4 * i);
    }
}

/* Each lane's word of the 32 in two vectors. */
INLINE vu words_of_two(vu first, vu second, vu index) {
    return (vu)_mm512_permutex2var_epi32((__m512i)first, (__m512i)index, (__m512i)second);
}

/* Each lane's word, of those in the 32 to 128 bytes from `from` on. */
INLINE vu words_within(const uint8_t *from, uint32_t bytes, vu offsets) {
    const __m512i index = (__m512i)(offsets / 4);
    if (bytes == 32)
        return (vu)_mm512_permutexvar_epi32(index, _mm512_castsi256_si512(load_256(from)));
    if (bytes == 64) return (vu)_mm512_permutexvar_epi32(index, (__m512i)v_load_bits(from));
    return words_of_two(v_load_bits(from), v_load_bits(from + bytes - 64),
                        (offsets + ((128 - bytes) & (vu)(offsets >= 64))) / 4);
}

/* v_load_fours, by a permutation where one can reach them all. */
INLINE vu load_near_fours(const uint8_t *from, uint32_t apart) {
    if (apart % 4 || 3 * apart + 16 > 128) return v_load_fours(from, apart);
    return words_within(from, 3 * apart + 16,
                        v_lane_numbers() / 4 * apart + v_lane_numbers() % 4 * 4);
}

/* For cells that lie in twos, which are `apart`. */
INLINE void load_cells_in_twos(const uint8_t *from, size_t apart, vu words[4]) {
    vu fours[4];
    UNROLLED for (size_t i = 0; i < 4; i++) {
        fours[i] = (vu)load_two_rows(from + 2 * i * apart, apart);
    }
    UNROLLED for (uint32_t i = 0; i < 4; i += 2) {
        const vu index = v_lane_numbers() % 8 * 4 + v_lane_numbers() / 8 + i;
        const __m512i first = (__m512i)words_of_two(fours[0], fours[1], index);
        const __m512i second = (__m512i)words_of_two(fours[2], fours[3], index);
        words[i] = (vu)_mm512_shuffle_i32x4(first, second, 0x44);
        words[i + 1] = (vu)_mm512_shuffle_i32x4(first, second, 0xEE);
    }
}

/* The callers' cells lie in one of three ways: within 128 bytes, in twos, or with each one read
 * by two lanes. */
INLINE void v_load_cells(const uint8_t *from, vu offsets, vu words[4]) {
    const uint32_t bytes = offsets[LANES - 1] + 16;
    if (bytes <= 128) {
        UNROLLED for (uint32_t i = 0; i < 4; i++) {
            words[i] = words_within(from, bytes, offsets + 4 * i);
        }
    } else if (offsets[1] == 16) {
        load_cells_in_twos(from, offsets[2], words);
    } else {
        const vu even = load_near_fours(from, offsets[4]);
        const vu odd = load_near_fours(from + offsets[2], offsets[4]);
        v_transpose_fours((vu[]){even, even, odd, odd}, true, words);
    }
}

INLINE vu v_pick_shorts(const uint8_t *from, size_t bytes, vu offsets) {
    vu words = words_within(from, 128, offsets);
    if (offsets[LANES - 1] >= 128) {
        const uint32_t skipped = (uint32_t)min_size(bytes - 128, 128);
        const vu later = words_within(from + skipped, 128, offsets - skipped);
        const vu is_later = (vu)(offsets >= 128);
        words = (words & ~is_later) | (later & is_later);
    }
    return words >> offsets % 4 * 8;
}

INLINE vu v_move_bits(vu x, vu from, unsigned to) {
    return (vu)_mm512_rorv_epi32((__m512i)x, (__m512i)((from - to) % 32));
}

INLINE vi v_dot_bytes(vi partial, vu codes, vu inputs) {
#if !defined(HAS_VNNI)
    return in_order((vi)_mm512_add_epi16((__m512i)partial,
                                         _mm512_maddubs_epi16((__m512i)codes, (__m512i)inputs)));
#elif defined(SWIGLU_EMULATE_VNNI)
    return v_dot_bytes_by_shifts(partial, codes, inputs);
#else
    ADD_IN_PLACE("vpdpbusd", partial, codes, inputs,
                 _mm512_dpbusd_epi32((__m512i)partial, (__m512i)codes, (__m512i)inputs));
    return partial;
#endif
}

#ifdef HAS_OWN_DOT_QUAD
INLINE vi v_dot_quad(vi partial, vu codes, const int8_t *inputs, size_t quad, bool shared) {
    if (shared) return v_dot_bytes(partial, codes, (vu)v_splat_word(inputs + 4 * quad));
    __asm__("vpdpbusd {%2%{1to16%}, %1, %0|%0, %1, %2%{1to16%}}"
            : "+v"(partial)
            : "v"(codes), "m"(*(const int8_t(*)[4])(inputs + 4 * quad)));
    return partial;
}
#endif

INLINE vi v_dot_shorts(vi sum, vu a, vu b) {
    return in_order(sum + (vi)_mm512_madd_epi16((__m512i)a, (__m512i)b));
}

INLINE vi v_add_shorts(vi partial) {
    return (vi)_mm512_madd_epi16((__m512i)partial, _mm512_set1_epi16(1));
}

#endif
