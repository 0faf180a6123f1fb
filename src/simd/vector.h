/* The vector vocabulary. An instruction set's header defines LANES, includes this file, and defines
 * the operations declared below. It also says how many ACCUMULATORS, or running sums, a tile may
 * keep in registers. Arithmetic, shifts and logic are the compiler's vector operators.
 *
 * Every operation gives the same bits on every instruction set, except v_add_across, the partial
 * sums of v_dot_bytes, and the multiply-adds where there is no FMA. */
#ifndef SWIGLU_SIMD_VECTOR_H
#define SWIGLU_SIMD_VECTOR_H

#include <stdbool.h>

#include "base/numbers.h"

/* UNROLLED is for loops over registers, and ROLLED for loops whose bodies are too large to repeat.
 * With SWIGLU_COMPACT, which the portable path and instrumented builds set, the compiler is left to
 * keep one copy of each body. */
#ifdef SWIGLU_COMPACT
#define INLINE __attribute__((unused)) static inline
#define UNROLLED
#define ROLLED
#elif defined(__clang__)
#define INLINE __attribute__((always_inline, unused)) static inline
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define INLINE __attribute__((always_inline, unused)) static inline
#define UNROLLED _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")
#endif

/* A switch case that calls `body` with the value as a literal, for its own copy of a kernel. */
#define LITERAL_CASE(value, body, ...)                                                             \
    case value: body(value, __VA_ARGS__); break

typedef float vf __attribute__((vector_size(LANES * 4)));
typedef int32_t vi __attribute__((vector_size(LANES * 4)));
typedef uint32_t vu __attribute__((vector_size(LANES * 4)));
/* The same bits as 16-bit shorts, unsigned and signed, and as bytes, signed and unsigned. */
typedef uint16_t vh __attribute__((vector_size(LANES * 4)));
typedef int16_t vs __attribute__((vector_size(LANES * 4)));
typedef int8_t vb __attribute__((vector_size(LANES * 4)));
typedef uint8_t vub __attribute__((vector_size(LANES * 4)));
typedef uint32_t four_lanes __attribute__((vector_size(16)));
/* One 16-bit value for each lane, in a narrower vector. */
typedef uint16_t narrow_16 __attribute__((vector_size(LANES * 2)));

INLINE vf v_fma(vf a, vf b, vf c);
/* v_fma, or a product and a sum where that is much faster. */
INLINE vf v_multiply_add(vf a, vf b, vf c);
/* The same for one of a tile's running sums, which stays in its register. */
INLINE vf v_accumulate(vf a, vf b, vf c);
/* x, computed where this stands. Compilers would otherwise start every sum early, and spill. */
INLINE vi in_order(vi x);
/* On x86, x is loaded or computed by the time that this stands. */
INLINE void v_have_by_now(vu x);
/* These keep a NaN in x. The bound is neither NaN nor zero. */
INLINE vf v_at_least(vf x, vf bound);
INLINE vf v_at_most(vf x, vf bound);
/* a < b ? yes : no */
INLINE vf v_if_less(vf a, vf b, vf yes, vf no);
/* x * 2^n, for whole n within 252 of 0. */
INLINE vf v_ldexp(vf x, vf n);
/* x >> count. For a count that is not a literal, x86's shift by lane is the cheaper one. */
INLINE vu v_shift_right(vu x, unsigned count);
INLINE vu v_max_unsigned(vu a, vu b);
INLINE uint32_t v_max_across(vu x);
INLINE uint32_t v_sum_across(vu x);
/* In no set order. */
INLINE float v_add_across(vf x);

/* LANES narrow values, one for each lane. Stores of integers keep the low bits. */
INLINE vf v_load_f16(const void *from);
INLINE void v_store_f16(void *to, vf x);
INLINE vu v_load_u16(const void *from);
INLINE void v_store_u16(void *to, vu x);
INLINE vu v_load_u8(const void *from);
INLINE void v_store_u8(void *to, vu x);
/* LANES signed bytes, each widened to 16 bits. */
INLINE narrow_16 v_load_i8(const void *from);

/* Replaces each byte, which is below 16, with that entry of the table. On x86 and Arm, a
 * byte of 128 gives 0. */
INLINE vu v_load_table(const uint8_t table[16]);
INLINE vu v_lookup(vu table, vu bytes);
#ifndef SWIGLU_SIMD_GENERIC_H
/* Within each 16 bytes, takes a byte of a and one of b in turn: the first eight of each, then the
 * rest.
 */
INLINE void v_interleave(vu a, vu b, vu to[2]);
#endif
INLINE vu v_join(const four_lanes fours[LANES / 4]);
/* Each lane's given byte, four times over. */
INLINE vu v_repeat_byte(vu x, unsigned byte);
/* Reads `count` 32-bit words, 4, 8 or 16, from each of LANES rows. words[i] has each row's i-th. */
INLINE void v_load_columns(const uint8_t *from, size_t stride, size_t count, vu *words);

/* Transposes each four lanes of four vectors. `twins` says that the first two rows are equal, and
 * so are the last two. */
INLINE void v_transpose_fours(const vu rows[4], bool twins, vu columns[4]);

/* Each lane's four products of unsigned code bytes and signed input bytes, added to a partial sum.
 * Where DOT_IN_16_BITS, the partial sum is two shorts, which wrap, and v_add_shorts adds
 * them up; elsewhere it is the sum itself. Where DOT_SIGNED, codes are signed too. */
INLINE vi v_dot_bytes(vi partial, vu codes, vu inputs);
/* The same for one quad of a part's inputs, in every lane. `shared` says that it is used again. */
INLINE vi v_dot_quad(vi partial, vu codes, const int8_t *inputs, size_t quad, bool shared);
/* Each lane's two products of signed shorts, added to the sum. */
INLINE vi v_dot_shorts(vi sum, vu a, vu b);
INLINE vi v_add_shorts(vi partial);

INLINE vf v_splat(float x) { return x - (vf){0}; }
INLINE vu v_splat_bits(uint32_t x) { return x + (vu){0}; }
INLINE vf v_to_float(vi x) { return __builtin_convertvector(x, vf); }
INLINE vf v_abs(vf x) { return (vf)((vu)x & 0x7FFFFFFFU); }
INLINE vf v_clamp(vf x, vf limit) { return v_at_least(v_at_most(x, limit), -limit); }

/* Loads a constant anew at each use, so that it holds no register and needs no copying. */
INLINE vu v_reload(const volatile vu *constant) { return *constant; }

INLINE vu v_add_bytes(vu a, vu b) { return (vu)((vub)a + (vub)b); }
INLINE vu v_subtract_bytes(vu x, uint8_t less) { return (vu)((vub)x - less); }

INLINE vu v_load_bits(const void *from) {
    vu x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void v_store_bits(void *to, vu x) { memcpy(to, &x, sizeof x); }

INLINE vu v_lane_numbers(void) {
#if LANES == 16
    return (vu){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif LANES == 8
    return (vu){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (vu){0, 1, 2, 3};
#endif
}

/* Four lanes from each of LANES / 4 places that are `apart`. */
INLINE vu v_load_fours(const uint8_t *from, size_t apart) {
    if (__builtin_constant_p(apart) && apart == sizeof(four_lanes)) return v_load_bits(from);
    four_lanes fours[LANES / 4];
    UNROLLED for (size_t i = 0; i < LANES / 4; i++) {
        memcpy(&fours[i], from + i * apart, sizeof *fours);
    }
    return v_join(fours);
}

/* In these three, the vectors of offsets and of bit numbers are literals. */

/* Reads 16 bytes for each lane, at its own offset. words[i] has each lane's i-th word. Each bit of
 * a lane's number adds a fixed distance to its offset. */
INLINE void v_load_cells(const uint8_t *from, vu offsets, vu words[4]);
/* The 16 bits at each lane's offset, or only 8 if that is odd. The rest of the lane is not defined.
 * The offsets are as for v_load_cells, within `bytes` bytes: from 8 to 17 for each lane. */
INLINE vu v_pick_shorts(const uint8_t *from, size_t bytes, vu offsets);
/* In each byte, moves the field that starts at its lane's bit `from` to bit `to`. The other bits
 * are left for a mask to clear. */
INLINE vu v_move_bits(vu x, vu from, unsigned to);

#ifndef HAS_PERMUTATIONS
INLINE void v_load_cells(const uint8_t *from, vu offsets, vu words[4]) {
    vu rows[4];
    UNROLLED for (size_t i = 0; i < 4; i++) {
        rows[i] = v_load_fours(from + offsets[i], offsets[4 % LANES] - offsets[0]);
    }
    v_transpose_fours(rows, offsets[1] == offsets[0], words);
}

INLINE vu v_pick_shorts(const uint8_t *from, size_t bytes, vu offsets) {
    (void)bytes;
    vu words[4];
    v_load_cells(from + offsets[0], offsets - offsets[0], words);
    return words[0];
}

/* The first lane has the lowest field, and the last the highest. */
INLINE vu v_move_bits(vu x, vu from, unsigned to) {
    if (from[0] >= to) return x >> (from - to);
    return from[LANES - 1] <= to ? x << (to - from) : x >> from << to;
}

INLINE void v_load_columns(const uint8_t *from, size_t stride, size_t count, vu *words) {
    UNROLLED for (size_t done = 0; done < count; done += 4) {
        vu rows[4];
        UNROLLED for (size_t i = 0; i < 4; i++) {
            rows[i] = v_load_fours(from + i * stride + 4 * done, 4 * stride);
        }
        v_transpose_fours(rows, false, words + done);
    }
}
#endif

INLINE uint32_t entry_for(const uint32_t *table, const uint8_t *at, size_t bytes, uint32_t mask) {
    uint16_t index = *at;
    if (bytes == 2) memcpy(&index, at, 2);
    return table[index & mask];
}

/* table[index & mask], where each lane's index is the `bytes` bytes at `indices` + 4 * lane. Gather
 * instructions are slower than this on AMD's CPUs, and on those of Intel's whose microcode guards
 * them against a side channel. */
INLINE vu v_gather(const uint32_t *table, const uint8_t *indices, size_t bytes, uint32_t mask) {
    four_lanes fours[LANES / 4];
    UNROLLED for (size_t i = 0; i < LANES / 4; i++) {
        const uint8_t *at = indices + 16 * i;
        fours[i] = (four_lanes){
            entry_for(table, at, bytes, mask), entry_for(table, at + 4, bytes, mask),
            entry_for(table, at + 8, bytes, mask), entry_for(table, at + 12, bytes, mask)};
    }
    return v_join(fours);
}

/* Within each 16 bytes, the even words of a and then of b, and likewise the odd ones. */
#ifndef HAS_OWN_UNZIP
INLINE void v_unzip(vu a, vu b, vu to[2]) {
    vu even = {0}, odd = {0};
    UNROLLED for (size_t i = 0; i < LANES; i++) {
        const vu from = i % 4 < 2 ? a : b;
        even[i] = from[i / 4 * 4 + i % 2 * 2];
        odd[i] = from[i / 4 * 4 + i % 2 * 2 + 1];
    }
    to[0] = even;
    to[1] = odd;
}
#else
INLINE void v_unzip(vu a, vu b, vu to[2]);
#endif

/* The same for a table of two words for each one-byte index. */
INLINE void v_gather_pairs(const uint32_t *table, const uint8_t *indices, vu words[2]) {
    typedef uint64_t two_pairs __attribute__((vector_size(16)));
    four_lanes fours[2][LANES / 4];
    UNROLLED for (size_t i = 0; i < LANES / 2; i++) {
        uint64_t first, second;
        memcpy(&first, table + 2 * (size_t)indices[8 * i], sizeof first);
        memcpy(&second, table + 2 * (size_t)indices[8 * i + 4], sizeof second);
        fours[i % 2][i / 2] = (four_lanes)(two_pairs){first, second};
    }
    v_unzip(v_join(fours[0]), v_join(fours[1]), words);
}

#ifndef HAS_PRODUCT_BY_LANE
/* v_accumulate, where every lane of b has one value. */
INLINE vf v_accumulate_splat(vf a, vf b, vf c) { return v_accumulate(a, b, c); }
#endif

/* Each lane's four products of signed codes and inputs above -128, added to the sum. Only sets that
 * say HAS_SIGNED_DOT have it. */
#ifndef HAS_SIGNED_DOT
#define HAS_SIGNED_DOT 0
INLINE vi v_dot_signed(vi sum, vu codes, vu inputs) {
    (void)codes;
    (void)inputs;
    return sum;
}
#endif

/* LANES signed bytes, one for each lane. */
#ifndef HAS_OWN_LOAD_S8
INLINE vi v_load_s8(const void *from) { return (vi)(v_load_u8(from) << 24) >> 24; }
#endif

INLINE vf v_splat_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (vf)v_splat_bits(word);
}

#ifndef HAS_OWN_DOT_QUAD
INLINE vi v_dot_quad(vi partial, vu codes, const int8_t *inputs, size_t quad, bool shared) {
    (void)shared;
    return v_dot_bytes(partial, codes, (vu)v_splat_word(inputs + 4 * quad));
}
#endif

/* Whether a tile's dot products start from v_rounder_start, on codes that need no centring. */
#ifndef STARTS_FROM_ROUNDER
#define STARTS_FROM_ROUNDER 0
INLINE vi v_rounder_start(void) { return (vi){0}; }
#endif

INLINE vf v_load(const void *from) {
    vf x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void v_store(void *to, vf x) { memcpy(to, &x, sizeof x); }

/* The first `count` lanes, so that a tail goes through the same arithmetic as the body. */
INLINE vf v_load_some(const float *from, size_t count) {
    if (count == LANES) return v_load(from);
    float lanes[LANES] = {0};
    memcpy(lanes, from, count * sizeof *from);
    return v_load(lanes);
}

INLINE void v_store_some(float *to, vf x, size_t count) {
    if (count == LANES) {
        v_store(to, x);
        return;
    }
    float lanes[LANES];
    v_store(lanes, x);
    memcpy(to, lanes, count * sizeof *to);
}

/* Calls step(..., i, count) for each vector of n values; count is a literal but for the tail. */
#define FOR_EACH_VECTOR(n, step, ...)                                                              \
    do {                                                                                           \
        size_t at = 0;                                                                             \
        for (; at + LANES <= (n); at += LANES) step(__VA_ARGS__, at, LANES);                       \
        if (at < (n)) step(__VA_ARGS__, at, (n)-at);                                               \
    } while (0)

/* v_ldexp for instruction sets that lack it: two factors, so that neither is subnormal. */
INLINE vf v_ldexp_in_two_steps(vf x, vf n) {
    const vi whole = __builtin_convertvector(n, vi);
    const vi first = whole >> 1;
    return x * (vf)((vu)(first + 127) << 23) * (vf)((vu)(whole - first + 127) << 23);
}

/* v_dot_bytes with a 32-bit sum, for instruction sets that lack it. */
INLINE vi v_dot_bytes_by_shifts(vi sum, vu codes, vu inputs) {
    UNROLLED for (unsigned shift = 0; shift < 32; shift += 8) {
        sum += (vi)(codes >> shift & 0xFF) * ((vi)(inputs << (24 - shift)) >> 24);
    }
    return sum;
}

#endif
