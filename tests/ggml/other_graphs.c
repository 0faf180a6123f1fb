/* Preloaded, this makes ggml seem to keep a graph's nodes somewhere else. */
#include <ggml.h>

struct ggml_tensor **ggml_graph_nodes(struct ggml_cgraph *graph) {
    return (void *)graph;
}
