/* Copies of one layer as ggml graphs, with their weights loaded as llama.cpp would. */
#ifndef BENCH_MODULE_LAYERS_H
#define BENCH_MODULE_LAYERS_H

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <stdio.h>
#include <swiglu.h>

enum form {
    PRODUCT,
    HEADS,
    FFN,
    MIXTURE,
    EXPERTS_APART /* as when a GPU sums them, and their products cannot be fused */
};

struct shape {
    const char *name;
    enum form form;
    int columns, rows;
    int count;     /* of heads or experts */
    int megabytes; /* that the copies fill */
    bool is_crowded;
};

/* A file that holds the same random matrix over and over. */
struct weight_file {
    struct shape shape;
    swiglu_type type;
    size_t layers, tensors, tensor_bytes;
    FILE *file;
};

struct weight_file write_weights(struct shape shape, swiglu_type type);

/* The repacking buffer that the CPU device accepts for such weights, or null. */
ggml_backend_buffer_type_t ask_for_repacking(struct shape shape, swiglu_type type);

enum { MOST_GRAPHS = 64 };

struct side {
    const struct weight_file *source;
    ggml_backend_t backend;
    char *mapping;
    struct ggml_context *weights, *nodes;
    ggml_backend_buffer_t buffer;
    struct ggml_cgraph *graphs[MOST_GRAPHS];
    ggml_gallocr_t memory[MOST_GRAPHS];
    size_t graph_count, runs;
};

/* Without a type of buffer, the weights stay in the mapped file. */
void load_side(struct side *side, ggml_backend_buffer_type_t buffer_type);
void unload_side(struct side *side);

void build_graphs(struct side *side, int tokens);
void free_graphs(struct side *side);

/* Runs the next graph. */
void run_side(void *state);

#endif
