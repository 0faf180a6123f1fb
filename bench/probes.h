/* Loops that run as fast as one part of the machine can. probes.c is compiled once for each
 * instruction set. They share no code with the library, so its faults cannot lower its limits. */
#ifndef BENCH_PROBES_H
#define BENCH_PROBES_H

#include <stddef.h>

enum { CACHE_LINE_BYTES = 64 };

/* What the inputs of products are rounded to. The last is the library's choice, and has no probe.
 */
enum arithmetic { IN_F32, IN_BF16, IN_INT8, ARITHMETICS, IN_MIXED_PRECISION };

/* Intel reads fastest with near prefetches into its L1 cache, and AMD with far ones into L2. */
enum prefetch { NO_PREFETCH, NEAR_PREFETCH, FAR_PREFETCH };

struct probes {
    const char *isa;
    /* Reads `streams` equal runs of whole cache lines side by side. */
    void (*read)(const char *memory, size_t bytes, size_t streams, enum prefetch prefetch);
    /* Each returns the operations that it did; a multiply-add counts as two. */
    double (*multiply[ARITHMETICS])(void);
};

extern const struct probes probes_portable, probes_avx2, probes_avx2_vnni, probes_avx512,
    probes_avx512_vnni, probes_avx512_bf16, probes_neon, probes_neon_dot, probes_neon_i8mm;

#endif
