/* From what an x86 CPU and its OS report, to the features that we may use. Pure, for tests. */
#ifndef SWIGLU_TARGETS_CPU_H
#define SWIGLU_TARGETS_CPU_H

#include <stdbool.h>
#include <stdint.h>

enum {
    CPU_AVX2 = 1, /* with FMA and F16C */
    CPU_AVX2_VNNI = 2,
    CPU_AVX512 = 4, /* F, DQ, BW and VL */
    CPU_AVX512_VNNI = 8,
    CPU_FAST_BF16 = 16,
    CPU_NEON_DOT = 32,
    CPU_NEON_I8MM = 64,
    CPU_AVX512_VBMI = 128,
    CPU_AMX = 256 /* for bf16, with the AVX-512 instruction that rounds to it */
};

typedef struct x86_report {
    uint32_t leaf0_ebx, leaf1_eax, leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_edx, leaf7_1_eax;
    uint32_t xcr0; /* the registers that the OS saves */
} x86_report;

enum {
    X86_FMA = 1 << 12,
    X86_OSXSAVE = 1 << 27,
    X86_AVX = 1 << 28,
    X86_F16C = 1 << 29,
    X86_AVX2 = 1 << 5,
    X86_AVX512_VBMI = 1 << 1,
    X86_AVX512_VNNI = 1 << 11,
    X86_AVX_VNNI = 1 << 4,
    X86_AVX512_BF16 = 1 << 5,
    X86_AMX_BF16 = 1 << 22,
    X86_AMX_TILE = 1 << 24,
    X86_AMD = 0x68747541, /* "Auth" */
    X86_SAVES_YMM = 0x06,
    X86_SAVES_ZMM = 0xE6,
    X86_SAVES_AMX = 0x60000
};
#define X86_AVX512_F_DQ_BW_VL 0xC0030000U

static inline bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

static inline unsigned x86_features(x86_report cpu) {
    if (!has_all(cpu.leaf1_ecx, X86_FMA | X86_OSXSAVE | X86_AVX | X86_F16C) ||
        !has_all(cpu.leaf7_ebx, X86_AVX2) || !has_all(cpu.xcr0, X86_SAVES_YMM))
        return 0;
    unsigned features = CPU_AVX2;
    if (cpu.leaf7_1_eax & X86_AVX_VNNI) features |= CPU_AVX2_VNNI;
    if (!has_all(cpu.leaf7_ebx, X86_AVX512_F_DQ_BW_VL) || !has_all(cpu.xcr0, X86_SAVES_ZMM))
        return features;
    features |= CPU_AVX512 | (cpu.leaf7_ecx & X86_AVX512_VNNI ? CPU_AVX512_VNNI : 0);
    if (cpu.leaf7_ecx & X86_AVX512_VBMI) features |= CPU_AVX512_VBMI;
    /* AMD's bf16 instruction has twice the throughput of its FMAs, and Intel's has half. */
    if (cpu.leaf7_1_eax & X86_AVX512_BF16 && cpu.leaf0_ebx == X86_AMD) features |= CPU_FAST_BF16;
    if (cpu.leaf7_1_eax & X86_AVX512_BF16 && has_all(cpu.leaf7_edx, X86_AMX_TILE | X86_AMX_BF16) &&
        has_all(cpu.xcr0, X86_SAVES_AMX))
        features |= CPU_AMX;
    return features;
}

/* Zen 3 and Zen 4 share the family 0x19, and only ranges of 16 models tell them apart. */
static inline bool is_zen_4(x86_report cpu) {
    const uint32_t family = (cpu.leaf1_eax >> 8 & 0xF) + (cpu.leaf1_eax >> 20 & 0xFF);
    const uint32_t models = cpu.leaf1_eax >> 16 & 0xF;
    return cpu.leaf0_ebx == X86_AMD && family == 0x19 && (models == 1 || models >= 6);
}

#endif
