#ifndef SWIGLU_GGML_DEVICE_H
#define SWIGLU_GGML_DEVICE_H

#include "imports.h"

/* `exact` keeps activations in f32. Call it once. */
ggml_backend_reg_t open_registry(bool exact);

#endif
