/* Running MUL_MAT and MUL_MAT_ID. Layers are made for each call, which copies no weights. */
#ifndef SWIGLU_GGML_PRODUCTS_H
#define SWIGLU_GGML_PRODUCTS_H

#include "weights.h"

typedef struct scratch {
    void *memory;
    size_t bytes;
} scratch;

/* One back end's state. It runs one graph at a time. */
typedef struct runner {
    bool exact;
    workers workers;
    scratch workspace; /* the library's */
    scratch staging;   /* ours, for routing */
    struct {
        size_t products, groups, ffns, mixtures;
    } ran;
} runner;

/* Grows to at least `bytes`, and loses its contents. Logs a failure. */
bool reserve(scratch *space, size_t bytes);
bool give_workspace(runner *r, swiglu_batch *batch, size_t bytes);

/* How a product may round its input. */
typedef struct rounding {
    bool int8, bf16;
} rounding;
rounding rounding_for(const runner *r, const struct ggml_tensor *product);

/* A MUL_MAT of one matrix with rows of x that lie evenly apart. */
bool is_flat_product(const struct ggml_tensor *node);
size_t flat_stride(const struct ggml_tensor *x);

/* The expert of a MUL_MAT_ID's slot, which counts through all tokens. */
int32_t expert_in_slot(const struct ggml_tensor *product, size_t slot);

/* These log why they fail. A group is flat products that share their x. */
bool run_product(runner *r, const struct ggml_tensor *node);
bool run_group(runner *r, const struct ggml_tensor *const *nodes, size_t count);

#endif
