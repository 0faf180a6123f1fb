/* In place of the dispatcher and its units: the one instruction set that the flags name. */
#if defined(__x86_64__) && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#ifdef __AVX512VNNI__
#define HAS_VNNI
#define NATIVE_NAME "avx512-vnni"
#define NATIVE_TUNING AVX512_VNNI_TUNING
#ifdef __AVX512VBMI__
#define HAS_VBMI
#endif
#ifdef __AVX512BF16__
#define HAS_BF16_PAIRS
#if defined(__AMX_BF16__) || defined(__AMXBF16__) /* as older Clangs spell it */
#define HAS_AMX
#endif
#endif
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
static const product_table native_products = {F32_ENTRIES, INT8_ENTRIES};
static const table_stack native_tables = {.top = &native_products};
static const isa native_isa = {.name = NATIVE_NAME,
                               .tuning_row = NATIVE_TUNING,
                               .kernels = &native_kernels,
                               .tables = &native_tables};

#ifdef HAS_BF16_PAIRS
#include "kernels/bf16_pairs.h"

static const product_table native_bf16 = {BF16_PAIRS_ENTRIES};
static const isa native_with_bf16 = {
    .name = "avx512-bf16",
    .tuning_row = NATIVE_TUNING,
    .kernels = &native_kernels,
    .tables = &(const table_stack){.top = &native_bf16, .below = &native_tables}};
#endif

#ifdef HAS_AMX
#include "kernels/products/amx_tiles.h"

static const product_table native_amx = {BF16_STRIPS_ENTRIES, AMX_ENTRIES};
static const isa native_with_amx = {
    .name = "avx512-amx",
    .tuning_row = NATIVE_TUNING,
    .kernels = &native_kernels,
    .tables = &(const table_stack){.top = &native_amx, .below = &native_tables},
    .name_without_amx = NATIVE_NAME};
#endif

const isa *_Atomic swiglu_chosen_isa;

const isa *swiglu_choose_isa(void) {
#ifdef HAS_AMX
    const isa *level = &native_with_amx;
#else
    const isa *level = &native_isa;
#endif
#ifdef HAS_BF16_PAIRS
    if (swiglu_cpu_is_amd()) level = &native_with_bf16; /* as in cpu.h: on Intel it is slower */
#endif
    atomic_store_explicit(&swiglu_chosen_isa, level, memory_order_relaxed);
    return level;
}

const char *swiglu_isa(void) { return active_isa_name(); }
