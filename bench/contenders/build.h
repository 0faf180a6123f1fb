/* The calls through which library.c reaches a build of the library: this one, or an earlier one. */
#ifndef BENCH_BUILD_H
#define BENCH_BUILD_H

#include <swiglu.h>

struct build {
    const char *(*last_error)(void);
    swiglu_status (*layer_bytes)(const swiglu_config *, const swiglu_layer_desc *, size_t *);
    swiglu_status (*layer_create)(const swiglu_config *, const swiglu_layer_desc *,
                                  swiglu_layer **);
    swiglu_status (*layer_workspace_bytes)(const swiglu_layer *, const swiglu_batch *, size_t *);
    swiglu_status (*layer_run)(const swiglu_layer *, const swiglu_batch *);
    void (*layer_destroy)(swiglu_layer *);
    swiglu_status (*experts_workspace_bytes)(const swiglu_experts *, const swiglu_batch *,
                                             size_t *);
    swiglu_status (*experts_run)(const swiglu_experts *, const swiglu_batch *);
};

/* These exist only where BENCH_HAS_EARLIER is 1. */
extern const struct build earlier_build;
const char *describe_earlier_build(void);

#endif
