/* Running a linear layer on a chosen entry of the table of kernels. */
#ifndef TESTS_FORCING_H
#define TESTS_FORCING_H

#include "swiglu.h"

size_t kernel_count(void);
const char *kernel_name(size_t kernel);
bool adds_in_its_own_order(size_t kernel);

typedef struct forced_plan {
    size_t kernel;
    bool by_strips, prefetches;
} forced_plan;

/* A panel that the kernel cannot take goes to one that gives a packed layer's bits. Returns whether
 * the kernel took any. The batch must have one thread. */
bool run_forced(forced_plan plan, const swiglu_linear *linear, const swiglu_batch *batch);

/* Returns whether the instruction set has kernels of its own for that type's codebook. If so, they
 * are switched on or off, as on a CPU without VBMI. */
bool switch_codebook_kernels(swiglu_type type, bool on);

/* A kernel that the instruction set has for the type, and that was never run. Or null. */
const char *kernel_never_run(swiglu_type type);

#endif
