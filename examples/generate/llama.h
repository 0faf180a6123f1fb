/* A Llama-architecture model on the library's inference layers. The library does every product and
 * every norm; what is left for an engine is attention. */
#ifndef GENERATE_LLAMA_H
#define GENERATE_LLAMA_H

#include "gguf.h"
#include "swiglu.h"

typedef struct llama_settings {
    bool pack;
    bool bf16_activations, int8_activations;
    int threads;
} llama_settings;

typedef struct llama_block {
    swiglu_linear *query, *key, *value; /* each applies the attention norm itself */
    swiglu_linear *output;
    swiglu_layer *ffn; /* with its norm */
} llama_block;

typedef struct llama_model {
    size_t d_model, vocabulary, context;
    size_t heads, kv_heads, head_size;
    size_t rotated_pairs; /* of each head's values */
    double *frequencies;  /* [rotated_pairs], in radians per position */
    const tensor *embedding;
    size_t block_count;
    llama_block *blocks;
    swiglu_linear *head; /* with the final norm */
    int threads;
} llama_model;

/* The file stays mapped for as long as the model lives. Free the model even after a failure. */
bool llama_load(const gguf_metadata *metadata, const tensor_table *tensors, llama_settings settings,
                llama_model *model);
void llama_free(llama_model *model);

/* One sequence: its cache, and scratch memory for a batch. */
typedef struct llama_state {
    size_t position, capacity;
    float *keys, *values; /* [block_count, capacity, kv_heads * head_size] */
    float *x;             /* [batch, d_model], the residual stream */
    float *heads;         /* [batch, heads * head_size]: the queries, then what they attended to */
    float *scores;        /* [capacity] */
    swiglu_batch shared;  /* the threads and the workspace of every call */
} llama_state;

/* For `capacity` positions, at most `batch` of them at a time. Free it even after a failure. */
bool llama_state_create(const llama_model *model, size_t capacity, size_t batch,
                        llama_state *state);
void llama_state_free(llama_state *state);

/* Appends tokens to the sequence, and writes the logits of the last `logit_rows` of them. */
bool llama_forward(const llama_model *model, llama_state *state, const size_t *ids, size_t tokens,
                   float *logits, size_t logit_rows);

#endif
