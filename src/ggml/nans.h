/* Our kernels spread a NaN where ggml's may hide it, so a weight that holds one is named. */
#ifndef SWIGLU_GGML_NANS_H
#define SWIGLU_GGML_NANS_H

#include "steps/step.h"

/* For the coordinator, after a step: whether a result is NaN or infinite. */
bool has_bad_result(const step *s);

/* Searches those of its weights that were not searched before, and names the bad ones on stderr. */
void name_bad_weights(const step *s);

#endif
