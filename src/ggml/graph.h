/* Ordering and running the part of a graph that the scheduler gives us. */
#ifndef SWIGLU_GGML_GRAPH_H
#define SWIGLU_GGML_GRAPH_H

#include "products.h"

/* Moves products of one input, such as Q, K and V, next to each other. It must come before the
 * results are given their memory. */
void gather_products(struct ggml_cgraph *graph);

enum ggml_status run_graph(runner *r, const struct ggml_cgraph *graph);

#endif
