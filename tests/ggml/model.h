/* A one-layer transformer, loaded and wired as llama.cpp does it. */
#ifndef SWIGLU_TESTS_GGML_MODEL_H
#define SWIGLU_TESTS_GGML_MODEL_H

#include <ggml-backend.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    exit(1);
}

typedef struct design {
    const char *name;
    enum ggml_type type, down_type; /* down_type is also the embeddings' */
    enum ggml_glu_op glu;
    int vocabulary;
    int experts, used; /* 0 for a dense model */
    bool lora;         /* on the up projection */
    bool views;        /* V is part of a larger matrix, and O is also read by rows */
    bool shows_hidden; /* the GLU's result is an output of the graph */
} design;

typedef enum loading {
    COPIED,
    MAPPED,
    WIDENED /* copied, with the same values as f32 */
} loading;

enum { EMBEDDINGS, Q, K, V, O, ROUTER, GATE, UP, DOWN, LORA_A, LORA_B, TENSORS };

typedef struct model {
    design design;
    struct ggml_tensor *tensors[TENSORS];
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    void *mapping;
    size_t mapped_bytes;
} model;

model load_model(const design *d, ggml_backend_dev_t device, loading how);
void free_model(model *m);

/* Returns [tokens, vocabulary] logits, to be freed. The CPU is the last of the back ends. */
float *run_model(const model *m, ggml_backend_t *backends, int count, int tokens);

#endif
