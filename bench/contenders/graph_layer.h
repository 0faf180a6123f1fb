/* The layer as a ggml graph. graph_layer.c holds what ggml and its fork in ik_llama.cpp have in
 * common, and is compiled against each one's headers; the adapters supply the rest. */
#ifndef BENCH_GRAPH_LAYER_H
#define BENCH_GRAPH_LAYER_H

#include "contenders/contender.h"

#include <ggml.h>

typedef struct ggml_tensor tensor;

struct graph_layer {
    const struct workload *workload;
    struct ggml_context *weights_context, *graph_context;
    tensor *weights[MATRICES];
    char *repacked[MATRICES]; /* [copies], or null where the workload's own are used */
    size_t repacked_bytes[MATRICES];
    void *graph_memory;
    struct ggml_cgraph *graph;
    struct ggml_cplan *plan;
    void *adapter; /* whatever else the adapter keeps */
};

/* The graph's inputs. For experts x is [d_model, 1, tokens]; else the other two are null. */
struct graph_inputs {
    tensor *x, *chosen, *weights;
};

/* A contender's four calls. */
void *graph_layer_load(const struct contender *contender, const struct workload *workload,
                       struct packing *packing);
void graph_layer_prepare(void *state, const struct job *job);
void graph_layer_run(void *state, size_t copy);
void graph_layer_unload(void *state);
#define GRAPH_LAYER_CALLS graph_layer_load, graph_layer_prepare, graph_layer_run, graph_layer_unload

extern const struct attention_calls graph_attention_calls;

/* The adapter's part. */
const char *adapter_type_name(swiglu_type type);
bool adapter_accepts(const struct workload *workload, enum ggml_type type); /* of one matrix */
void adapter_open(struct graph_layer *layer);
void adapter_close(struct graph_layer *layer);

/* If the peer has a faster layout for this matrix: writes it to new memory with room for all the
 * copies, sets repacked_bytes, marks the tensor, and adds the time taken. Else it returns null. */
char *adapter_repack(struct graph_layer *layer, int matrix, double *seconds);

/* Returns the [d_model, tokens] result. */
tensor *adapter_build(struct graph_layer *layer, struct graph_inputs inputs);
struct ggml_cplan adapter_plan(struct graph_layer *layer, size_t tokens);

#endif
