/* In place of the dispatcher and its units: the one instruction set that the flags name. */
#if defined(__x86_64__) && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#ifdef __AVX512VNNI__
#define HAS_VNNI
#define NATIVE_NAME "avx512-vnni"
#define NATIVE_TUNING AVX512_VNNI_TUNING
#else
#define NATIVE_NAME "avx512"
#define NATIVE_TUNING AVX512_TUNING
#endif
#include "simd/avx512.h"
#else
#ifdef __AVXVNNI__
#define HAS_VNNI
#define NATIVE_NAME "avx2-vnni"
#else
#define NATIVE_NAME "avx2"
#endif
#define NATIVE_TUNING AVX2_TUNING
#include "simd/avx2.h"
#endif

#elif defined(__aarch64__) && defined(__ARM_NEON)

#if defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_MATMUL_INT8)
#define HAS_DOT
#define HAS_INT8_MATRICES
#define NATIVE_NAME "neon-i8mm"
#elif defined(__ARM_FEATURE_DOTPROD)
#define HAS_DOT
#define NATIVE_NAME "neon-dot"
#else
#define NATIVE_NAME "neon"
#endif
#define NATIVE_TUNING NEON_TUNING
#include "simd/neon.h"

#elif defined(__wasm_simd128__)

#define NATIVE_NAME "simd128"
#define NATIVE_TUNING PORTABLE_TUNING
#include "simd/simd128.h"

#else

#if defined(__x86_64__)
#pragma message("swiglu will be slow: add -march=native, or -mavx2 -mfma -mf16c, to the flags")
#elif defined(__wasm__)
#pragma message("swiglu will be slow: add -msimd128 to the flags")
#endif
#define NATIVE_NAME "portable"
#define NATIVE_TUNING PORTABLE_TUNING
#include "simd/portable.h"

#endif

#include "kernels/all.h"
#include "kernels/int8.h"
#include "targets/dispatch.h"

static const kernels native_kernels = KERNEL_TABLE;
static const int8_kernels native_int8 = INT8_TABLE;
static const isa native_isa = {NATIVE_NAME,  0,    &native_kernels,
                               &native_int8, NULL, &tunings[NATIVE_TUNING]};

const isa *_Atomic swiglu_chosen_isa = &native_isa;
const isa *swiglu_choose_isa(void) { return &native_isa; }
const char *swiglu_isa(void) { return NATIVE_NAME; }
