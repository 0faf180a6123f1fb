/* The calls that train, in this build of the library or in an earlier one. */
#ifndef BENCH_BACKWARD_BUILD_H
#define BENCH_BACKWARD_BUILD_H

#include "contenders/build.h"

struct backward_build {
    /* These take a batch with `saved` and adapters. */
    swiglu_status (*layer_run)(const swiglu_layer *, const swiglu_batch *);
    swiglu_status (*layer_backward_workspace_bytes)(const swiglu_layer *, const swiglu_batch *,
                                                    size_t *);
    swiglu_status (*layer_backward)(const swiglu_layer *, const swiglu_batch *,
                                    const swiglu_layer_grads *);
    swiglu_status (*forward)(const swiglu_config *, const swiglu_weights *, const swiglu_batch *);
    swiglu_status (*backward)(const swiglu_config *, const swiglu_weights *, const swiglu_batch *,
                              const swiglu_grads *);
};

/* It exists only where BENCH_HAS_EARLIER_BACKWARD is 1: the first release had no adapters. */
extern const struct backward_build earlier_backward_build;

#endif
