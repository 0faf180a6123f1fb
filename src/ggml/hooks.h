/* The module's place in ggml: the functions of the CPU device that it wraps. */
#ifndef SWIGLU_GGML_HOOKS_H
#define SWIGLU_GGML_HOOKS_H

#include "probe.h"

void enter_cpu_device(device *cpu);

#endif
