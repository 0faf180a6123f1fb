/* Choosing the instruction set, once. */
#include <stdatomic.h>
#include <stdlib.h>

#include "targets/cpu.h"
#include "targets/dispatch.h"

#ifdef _WIN32
#define strcasecmp _stricmp
#else
#include <strings.h>
#endif

#ifdef __APPLE__
#include <sys/sysctl.h>

static inline bool macos_reports(const char *feature) {
    int present = 0;
    size_t bytes = sizeof present;
    return sysctlbyname(feature, &present, &bytes, NULL, 0) == 0 && present;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

static unsigned cpu_features(void) {
    x86_report cpu = {0};
    unsigned subleaves = 0;
    unsigned unused;
    __get_cpuid(0, &unused, &cpu.leaf0_ebx, &unused, &unused);
    __get_cpuid(1, &unused, &unused, &cpu.leaf1_ecx, &unused);
    __get_cpuid_count(7, 0, &subleaves, &cpu.leaf7_ebx, &cpu.leaf7_ecx, &cpu.leaf7_edx);
    if (subleaves >= 1) __get_cpuid_count(7, 1, &cpu.leaf7_1_eax, &unused, &unused, &unused);
    if (cpu.leaf1_ecx & X86_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(cpu.xcr0), "=d"(unused) : "c"(0));
#ifdef __APPLE__ /* which saves a thread's AVX-512 registers only once it has used them */
    if (macos_reports("hw.optional.avx512f")) cpu.xcr0 |= X86_SAVES_ZMM;
#endif
#ifdef SWIGLU_EMULATE_VNNI
    cpu.leaf7_1_eax |= X86_AVX_VNNI;
    cpu.leaf7_ecx |= X86_AVX512_VNNI;
#endif
#ifdef SWIGLU_EMULATE_AVX512
    if (x86_features(cpu))
        return CPU_AVX2 | CPU_AVX2_VNNI | CPU_AVX512 | CPU_AVX512_VNNI | CPU_AVX512_VBMI |
               CPU_FAST_BF16;
#endif
    return x86_features(cpu);
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static unsigned cpu_features(void) {
    enum { I8MM_BIT = 1 << 13 }; /* HWCAP2_I8MM, which older C libraries lack */
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_NEON_DOT : 0) |
           (getauxval(AT_HWCAP2) & I8MM_BIT ? CPU_NEON_I8MM : 0);
}

#elif defined(__aarch64__) && defined(__APPLE__)
static unsigned cpu_features(void) {
    return (macos_reports("hw.optional.arm.FEAT_DotProd") ? CPU_NEON_DOT : 0) |
           (macos_reports("hw.optional.arm.FEAT_I8MM") ? CPU_NEON_I8MM : 0);
}

#elif defined(__ARM_FEATURE_DOTPROD)
static unsigned cpu_features(void) { return CPU_NEON_DOT; }
#else
static unsigned cpu_features(void) { return 0; }
#endif

static const table_stack portable = {.top = &swiglu_portable_products};
#if defined(__x86_64__)
static const table_stack avx2 = {.top = &swiglu_avx2_products};
static const table_stack avx2_vnni = {.top = &swiglu_avx2_vnni_products, .below = &avx2};
static const table_stack avx512 = {.top = &swiglu_avx512_products};
static const table_stack vnni = {.top = &swiglu_avx512_vnni_products, .below = &avx512};
static const table_stack vbmi = {.top = &swiglu_avx512_vbmi_products, .below = &vnni};
static const table_stack bf16 = {.top = &swiglu_avx512_bf16_products, .below = &vnni};
static const table_stack bf16_vbmi = {.top = &swiglu_avx512_bf16_products, .below = &vbmi};
static const table_stack bf16_strips = {.top = &swiglu_avx512_bf16_strips, .below = &vbmi};
static const table_stack amx = {.top = &swiglu_amx_products, .below = &bf16_strips};
#elif defined(__aarch64__)
static const table_stack neon = {.top = &swiglu_neon_products};
static const table_stack neon_dot = {.top = &swiglu_neon_dot_products, .below = &neon};
static const table_stack neon_i8mm = {.top = &swiglu_neon_i8mm_products, .below = &neon_dot};
#endif

/* From the lowest to the highest. VBMI has no name of its own: SWIGLU_ISA leaves it on wherever it
 * leaves VNNI on. Callers take a name that starts with "avx" to mean AVX2 or more. */
static const isa levels[] = {
    {"portable", 0, PORTABLE_TUNING, &swiglu_portable_kernels, .tables = &portable},
#if defined(__x86_64__)
    {"avx2", CPU_AVX2, AVX2_TUNING, &swiglu_avx2_kernels, .tables = &avx2},
    {"avx2-vnni", CPU_AVX2_VNNI, AVX2_TUNING, &swiglu_avx2_kernels, .tables = &avx2_vnni},
    {"avx512", CPU_AVX512, AVX512_TUNING, &swiglu_avx512_kernels, .tables = &avx512},
    {"avx512-vnni", CPU_AVX512_VNNI, AVX512_VNNI_TUNING, &swiglu_avx512_kernels, .tables = &vnni},
    {"avx512-vnni", CPU_AVX512_VNNI | CPU_AVX512_VBMI, AVX512_VNNI_TUNING, &swiglu_avx512_kernels,
     .tables = &vbmi},
    {"avx512-bf16", CPU_AVX512_VNNI | CPU_FAST_BF16, AVX512_VNNI_TUNING, &swiglu_avx512_kernels,
     .tables = &bf16},
    {"avx512-bf16", CPU_AVX512_VNNI | CPU_FAST_BF16 | CPU_AVX512_VBMI, AVX512_VNNI_TUNING,
     &swiglu_avx512_kernels, .tables = &bf16_vbmi},
    {"avx512-amx", CPU_AVX512_VNNI | CPU_AVX512_VBMI | CPU_AMX, AVX512_VNNI_TUNING,
     &swiglu_avx512_kernels, .tables = &amx, .name_without_amx = "avx512-vnni"},
#elif defined(__aarch64__)
    {"neon", 0, NEON_TUNING, &swiglu_neon_kernels, .tables = &neon},
    {"neon-dot", CPU_NEON_DOT, NEON_TUNING, &swiglu_neon_kernels, .tables = &neon_dot},
    {"neon-i8mm", CPU_NEON_DOT | CPU_NEON_I8MM, NEON_TUNING, &swiglu_neon_kernels,
     .tables = &neon_i8mm},
#endif
};

const isa *_Atomic swiglu_chosen_isa;

const isa *swiglu_choose_isa(void) {
    const unsigned features = cpu_features();
    const char *ceiling = getenv("SWIGLU_ISA");
    const isa *best = levels;
    bool at_ceiling = false;
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
        const bool is_ceiling = ceiling && strcasecmp(ceiling, levels[i].name) == 0;
        if (at_ceiling && !is_ceiling) break;
        at_ceiling = is_ceiling;
        if (has_all(features, levels[i].features)) best = &levels[i];
    }
    atomic_store_explicit(&swiglu_chosen_isa, best, memory_order_relaxed);
    return best;
}

const char *swiglu_isa(void) { return active_isa_name(); }
