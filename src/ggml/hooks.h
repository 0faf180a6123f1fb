/* The module's place in ggml: some functions of the CPU device that it wraps, and its own name. */
#ifndef SWIGLU_GGML_HOOKS_H
#define SWIGLU_GGML_HOOKS_H

#include "probe.h"

typedef struct settings {
    bool exact;
    enum { PACK_IF_WISE, PACK_NEVER, PACK_ALWAYS } pack;
} settings;

/* Returns the registry of the device named SWIGLU. */
registry *enter_cpu_device(device *cpu, settings chosen);

#endif
