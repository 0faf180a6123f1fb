/* Setting the floating-point mode, so that results do not depend on the caller's or a worker's. */
#ifndef SWIGLU_BASE_FP_MODE_H
#define SWIGLU_BASE_FP_MODE_H

#include <stdint.h>

/* Both round to nearest and trap nothing. FP_FLUSH treats subnormals as zero, as some CPUs take a
 * hundred cycles for each. */
typedef enum fp_kind { FP_FLUSH, FP_IEEE } fp_kind;

#if defined(__x86_64__)

typedef uint32_t fp_mode;

static inline void fp_restore(fp_mode mode) {
    __asm__ volatile("ldmxcsr %0" ::"m"(mode) : "memory");
}

static inline fp_mode fp_enter(fp_kind kind) {
    enum { FLAGS = 0x3F, MASK_ALL = 0x1F80, FLUSH_INPUTS = 0x40, FLUSH_RESULTS = 0x8000 };
    fp_mode old;
    __asm__ volatile("stmxcsr %0" : "=m"(old)::"memory");
    fp_restore((old & FLAGS) | MASK_ALL | (kind == FP_FLUSH ? FLUSH_INPUTS | FLUSH_RESULTS : 0));
    return old;
}

#elif defined(__aarch64__)

typedef uint64_t fp_mode;

static inline void fp_restore(fp_mode mode) {
    __asm__ volatile("msr fpcr, %0" ::"r"(mode) : "memory");
}

static inline fp_mode fp_enter(fp_kind kind) {
    enum { FLUSH = 1 << 24 };
    fp_mode old;
    __asm__ volatile("mrs %0, fpcr" : "=r"(old)::"memory");
    fp_restore(kind == FP_FLUSH ? FLUSH : 0);
    return old;
}

#elif defined(__wasm__) /* It has one mode, which keeps subnormals. */

typedef fp_kind fp_mode;

static inline void fp_restore(fp_mode mode) { (void)mode; }
static inline fp_mode fp_enter(fp_kind kind) { return kind; }

#else /* Standard C can set the default mode, but has no way to flush. */

#include <fenv.h>

typedef fenv_t fp_mode;

static inline void fp_restore(fp_mode mode) { fesetenv(&mode); }

static inline fp_mode fp_enter(fp_kind kind) {
    (void)kind;
    fp_mode old;
    fegetenv(&old);
    fesetenv(FE_DFL_ENV);
    return old;
}

#endif

#endif
