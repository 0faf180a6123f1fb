/* The names that the command line takes. Each array ends with a null name. */
#ifndef BENCH_NAMES_H
#define BENCH_NAMES_H

#include <stddef.h>

struct preset {
    const char *name;
    size_t d_model, d_hidden;
    size_t layers, active_experts; /* a dense model has no experts */
};

extern const struct preset presets[];
extern const char *const suite_names[];
extern const char *const contender_names[];

/* The first type above `type` that the library supports, or -1. Start from -1. */
int next_supported_type(int type);

void print_usage(void);

#endif
