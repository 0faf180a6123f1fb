/* Waiting without a threading library. */
#ifndef SWIGLU_GGML_LOCK_H
#define SWIGLU_GGML_LOCK_H

#include <stdatomic.h>

#include "system.h"

/* A long wait may be for a thread that has no CPU, so it offers this one. */
static inline void wait_a_little(unsigned spins) {
    enum { PATIENCE = 200 };
    if (spins > PATIENCE) yield_cpu();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline void lock(atomic_bool *locked) {
    for (unsigned spins = 0; atomic_exchange(locked, true); spins++) wait_a_little(spins);
}

static inline void unlock(atomic_bool *locked) { *locked = false; }

#endif
