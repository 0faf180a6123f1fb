/* A one-layer transformer, loaded and wired as llama.cpp does it. */
#ifndef SWIGLU_TESTS_GGML_MODEL_H
#define SWIGLU_TESTS_GGML_MODEL_H

#include "common.h"

typedef enum ffn_form {
    SEPARATE,
    MERGED,         /* one matrix, which the GLU splits */
    MERGED_SWAPPED, /* the same, with up first */
    MERGED_VIEWS,   /* one matrix, which two views split */
    PLAIN_GELU,
    PLAIN_RELU_SQUARED
} ffn_form;

typedef struct design {
    const char *name;
    enum ggml_type type, down_type; /* down_type is also the vocabulary's */
    enum ggml_glu_op glu;
    ffn_form form;
    int hidden;         /* 0 for 256 */
    int experts, used;  /* 0 for a dense model */
    bool biases;        /* on Q and the FFN */
    bool scales;        /* on the FFN */
    bool zero_scale;    /* the first of up's scales is 0 */
    bool lora;          /* on the up projection */
    bool views;         /* V is part of a larger matrix */
    bool heads;         /* each head of Q has a matrix, as in DeepSeek */
    bool shared;        /* a shared expert, with a gate of its own as in Qwen */
    bool tied;          /* the embeddings also give the logits */
    bool shows_hidden;  /* the GLU's result is an output of the graph */
    bool reuses_hidden; /* a later node reads it too */
    bool shows_experts; /* the experts' results are an output, as when a GPU sums them */
} design;

typedef enum loading {
    COPIED,
    MAPPED,
    MAPPED_APART, /* with a buffer for each tensor */
    WIDENED       /* copied, with the same values as f32 */
} loading;

/* Each matrix of the FFN is followed by its bias and its scale. */
/* clang-format off */
enum {
    EMBEDDINGS, OUTPUT, Q, Q_BIAS, HEADS, K, V, O, ROUTER, LORA_A, LORA_B, SHARED_GATE, SHARED_UP,
    SHARED_DOWN, SHARED_SHARE, GATE, UP = GATE + 3, DOWN = UP + 3, TENSORS = DOWN + 3
};
/* clang-format on */

typedef struct model {
    design design;
    struct ggml_tensor *tensors[TENSORS];
    struct ggml_context *context;
    ggml_backend_buffer_t buffers[TENSORS];
    char *mapping, *writable; /* two views of one file */
    size_t mapped_bytes;
} model;

/* If there is such a type of buffer, the loader first offers it each 4-bit weight. */
extern ggml_backend_buffer_type_t repacking;
model load_model(const design *d, loading how);
void free_model(model *m);

/* Returns [tokens, vocabulary] logits, to be freed. The CPU is the last of the back ends. */
float *run_model(const model *m, ggml_backend_t *backends, int count, int tokens);

/* On a new back end of the CPU device, whose report is then `last_report`. */
float *run_on_cpu(const model *m, int tokens, int threads);

/* Whether the module has a copy of a mapped weight: if so, it misses a change to the file. */
bool is_packed(const model *m, int tensor);

#endif
