/* The instructions of Intel's tile unit. They need no compiler flag, and no vector register.
 *
 * Each is written out with a memory clobber, because GCC 12's intrinsics do not say that they read
 * memory, and it deletes the stores before them. A register's number is part of an instruction's
 * text, so those that name one are macros. */
#ifndef SWIGLU_SIMD_AMX_H
#define SWIGLU_SIMD_AMX_H

#include <stddef.h>

enum { AMX_REGISTERS = 8, AMX_ROW_BYTES = 64 };

static inline void amx_load_shapes(const void *shapes) {
    __asm__ volatile("ldtilecfg {(%0)|[%0]}" ::"r"(shapes) : "memory");
}

static inline void amx_store_shapes(void *shapes) {
    __asm__ volatile("sttilecfg {(%0)|[%0]}" ::"r"(shapes) : "memory");
}

static inline void amx_release(void) { __asm__ volatile("tilerelease" ::: "memory"); }

/* clang-format off */
#define AMX_ZERO(tile) __asm__ volatile("tilezero {%%tmm" #tile "|tmm" #tile "}" ::: "memory")

#define AMX_READ(instruction, tile, from, stride)                                                  \
    __asm__ volatile(instruction " {(%0,%1,1), %%tmm" #tile "|tmm" #tile ", [%0+%1]}"              \
                     :: "r"(from), "r"((size_t)(stride)) : "memory")

#define AMX_LOAD(tile, from, stride) AMX_READ("tileloadd", tile, from, stride)

/* For what is not read again soon, and should not push other lines out of the L1 cache. */
#define AMX_STREAM(tile, from, stride) AMX_READ("tileloaddt1", tile, from, stride)

#define AMX_STORE(tile, to, stride)                                                                \
    __asm__ volatile("tilestored {%%tmm" #tile ", (%0,%1,1)|[%0+%1], tmm" #tile "}"                \
                     :: "r"(to), "r"((size_t)(stride)) : "memory")

/* sums[i][j] += the pairs of bf16 a[i][k] . b[k][j], for each k. */
#define AMX_MULTIPLY(sums, a, b)                                                                   \
    __asm__ volatile("tdpbf16ps {%%tmm" #b ", %%tmm" #a ", %%tmm" #sums                            \
                     "|tmm" #sums ", tmm" #a ", tmm" #b "}" ::: "memory")
/* clang-format on */

#endif
