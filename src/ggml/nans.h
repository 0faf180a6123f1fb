/* Our kernels spread a NaN where ggml's may hide it, so a weight that holds one is named. */
#ifndef SWIGLU_GGML_NANS_H
#define SWIGLU_GGML_NANS_H

#include "map.h"
#include "steps/step.h"

/* For the coordinator, before and after a step: whether a value is NaN or infinite. */
bool has_bad_input(const step *s, const tensor *x);
bool has_bad_result(const step *s);

/* Searches those of its weights that are not yet in the set, and names the bad ones on stderr. */
void name_bad_weights(const step *s, map *searched);

#endif
