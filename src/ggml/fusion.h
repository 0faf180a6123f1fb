/* Running a whole FFN, or a whole mixture of experts, as one call. */
#ifndef SWIGLU_GGML_FUSION_H
#define SWIGLU_GGML_FUSION_H

#include "products.h"

/* The first node from `index` on that computes anything, or the number of nodes. */
int next_step(const struct ggml_cgraph *graph, int index);

/* Runs the FFN that starts at this node, and returns the index after it. If there is none, or the
 * library refuses it, nothing is written and `first` comes back. */
int run_fused(runner *r, const struct ggml_cgraph *graph, int first);

#endif
