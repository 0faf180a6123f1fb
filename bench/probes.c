#include "probes.h"

#include <stdint.h>

#ifdef __x86_64__
#include <immintrin.h>
#define IN_REGISTER "+v"
#elif defined __aarch64__
#include <arm_neon.h>
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+m"
#endif

/* CHAINS independent sums cover latency times issue width, and still fit in the registers. */
#ifdef __AVX512F__
enum { VECTOR_BYTES = 64, CHAINS = 20 };
#elif defined __AVX2__
enum { VECTOR_BYTES = 32, CHAINS = 12 };
#elif defined __aarch64__
enum { VECTOR_BYTES = 16, CHAINS = 24 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 12 };
#endif
enum { ITERATIONS = 10000, NEAR_BYTES = 1024, FAR_BYTES = 6144 };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef uint16_t shorts __attribute__((vector_size(VECTOR_BYTES)));

/* Makes the compiler forget a value, so that it can neither hoist, merge nor drop the work. */
#define HIDE(vector) __asm__ volatile("" : IN_REGISTER(vector))

/* The cheapest way to multiply a vector of bytes and add the products to a sum. */
static inline ints multiply_add_bytes(ints sum, ints a, ints b) {
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined __AVXVNNI__
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#elif defined __AVX512BW__
    return (ints)((shorts)sum + (shorts)_mm512_maddubs_epi16((__m512i)a, (__m512i)b));
#elif defined __AVX2__
    return (ints)((shorts)sum + (shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b));
#elif defined __ARM_FEATURE_MATMUL_INT8
    return (ints)vmmlaq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
#elif defined __ARM_FEATURE_DOTPROD
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
#elif defined __aarch64__
    int16x8_t low = vmlal_s8((int16x8_t)sum, vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
    return (ints)vmlal_high_s8(low, (int8x16_t)a, (int8x16_t)b);
#else
    /* Without a byte product, each half of the bytes takes a 16-bit one. */
    shorts low = (shorts)sum + (shorts)a * (shorts)b;
    HIDE(a);
    return (ints)(low + (shorts)a * (shorts)b);
#endif
}

static inline ints multiply_add_floats(ints sum, ints a, ints b) {
    return (ints)((floats)sum + (floats)a * (floats)b);
}

/* Inlined, and so is `step`. The operands are normal numbers as f32 and as bf16. */
__attribute__((always_inline)) static inline double run_chains(ints (*step)(ints, ints, ints),
                                                               size_t lanes) {
    ints sums[CHAINS] = {0}, a = (ints){0} + 0x3F333F33, b = (ints){0} + 0x3FA63FA6;
    HIDE(b);
    for (int i = 0; i < ITERATIONS; i++) {
#pragma GCC unroll 32
        for (int chain = 0; chain < CHAINS; chain++) {
            HIDE(a);
            ints sum = step(sums[chain], a, b);
            HIDE(sum);
            sums[chain] = sum;
        }
    }
    return 2.0 * ITERATIONS * CHAINS * (double)lanes;
}

static double multiply_f32(void) {
    return run_chains(multiply_add_floats, VECTOR_BYTES / sizeof(float));
}

#ifdef __ARM_FEATURE_MATMUL_INT8
enum { BYTE_PRODUCTS = 2 * VECTOR_BYTES }; /* each byte meets two others */
#else
enum { BYTE_PRODUCTS = VECTOR_BYTES };
#endif

static double multiply_int8(void) { return run_chains(multiply_add_bytes, BYTE_PRODUCTS); }

#ifdef __AVX512BF16__
static inline ints multiply_add_bf16(ints sum, ints a, ints b) {
    return (ints)_mm512_dpbf16_ps((__m512)sum, (__m512bh)a, (__m512bh)b);
}

static double multiply_bf16(void) {
    return run_chains(multiply_add_bf16, VECTOR_BYTES / sizeof(uint16_t));
}
#else
static double multiply_bf16(void) { return multiply_f32(); }
#endif

/* Unrolled, so that each stream has a load of its own for the hardware's prefetcher to follow. */
__attribute__((always_inline)) static inline void
read_unrolled(const char *memory, size_t bytes, size_t streams, enum prefetch prefetch) {
    size_t length = bytes / streams;
    for (size_t offset = 0; offset < length; offset += CACHE_LINE_BYTES) {
#pragma GCC unroll 8
        for (size_t stream = 0; stream < streams; stream++) {
            const char *line = memory + stream * length + offset;
            if (prefetch == NEAR_PREFETCH && offset + NEAR_BYTES < length)
                __builtin_prefetch(line + NEAR_BYTES);
            if (prefetch == FAR_PREFETCH && offset + FAR_BYTES < length)
                __builtin_prefetch(line + FAR_BYTES, 0, 2);
            for (size_t i = 0; i < CACHE_LINE_BYTES / VECTOR_BYTES; i++) {
                ints loaded = ((const ints *)line)[i];
                HIDE(loaded);
            }
        }
    }
}

static void read_streams(const char *memory, size_t bytes, size_t streams, enum prefetch prefetch) {
    switch (streams) {
    case 1: read_unrolled(memory, bytes, 1, prefetch); break;
    case 2: read_unrolled(memory, bytes, 2, prefetch); break;
    case 3: read_unrolled(memory, bytes, 3, prefetch); break;
    case 4: read_unrolled(memory, bytes, 4, prefetch); break;
    case 6: read_unrolled(memory, bytes, 6, prefetch); break;
    case 8: read_unrolled(memory, bytes, 8, prefetch); break;
    default: read_unrolled(memory, bytes, streams, prefetch);
    }
}

const struct probes PROBES = {
    .isa = PROBES_ISA,
    .read = read_streams,
    .multiply = {[IN_F32] = multiply_f32, [IN_BF16] = multiply_bf16, [IN_INT8] = multiply_int8}};
