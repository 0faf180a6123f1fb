/* For the ggml back end, which lays packed matrices end to end. */
#ifndef SWIGLU_INFER_FOOTPRINT_H
#define SWIGLU_INFER_FOOTPRINT_H

#include "swiglu.h"

/* How much of the start of its memory a layer takes. With compressed weights, this is less than
 * swiglu_linear_bytes. */
size_t swiglu_linear_footprint(const swiglu_linear *linear);

#endif
