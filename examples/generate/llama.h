/* A Llama-architecture model on the library's inference layers. The library does every product and
 * every norm; what is left for an engine is positions and the cache. */
#ifndef GENERATE_LLAMA_H
#define GENERATE_LLAMA_H

#include "gguf.h"
#include "swiglu.h"

enum { LLAMA_MAX_HEAD_SIZE = 8192 }; /* as in swiglu_attention */

typedef struct llama_settings {
    bool pack, fast;
    bool bf16_activations, int8_activations;
    int threads; /* 0 for the CPUs that the process may use */
} llama_settings;

typedef struct llama_block {
    swiglu_linear *qkv[3]; /* with the attention norm */
    swiglu_linear *output;
    swiglu_linear *packed[3]; /* gate, up and down, which `ffn` refers to. Null if it borrows */
    swiglu_layer *ffn;        /* with its norm */
} llama_block;

typedef struct llama_model {
    size_t d_model, d_hidden, vocabulary, context;
    size_t heads, kv_heads, head_size;
    size_t rotated_pairs; /* of each head's values */
    double rope_base, rope_stretch, rope_gain;
    double *frequencies; /* [rotated_pairs], in radians per position */
    float epsilon;
    swiglu_matrix embedding;
    bool packed;
    size_t block_count;
    llama_block *blocks;
    swiglu_linear *head; /* with the final norm */
    swiglu_pool *pool;
} llama_model;

/* Fills in the sizes and constants, and refuses a key that would change the logits otherwise. */
bool llama_read_keys(const gguf_metadata *metadata, llama_model *model);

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
    swiglu_batch shared;  /* the threads and the workspace of every call */
} llama_state;

/* For `capacity` positions, at most `batch` of them at a time. Free it even after a failure. */
bool llama_state_create(const llama_model *model, size_t capacity, size_t batch,
                        llama_state *state);
void llama_state_free(llama_state *state);

/* Rotates the new tokens' queries and keys. The keys are one block's, from position 0 on. */
void llama_rotate(const llama_model *model, const llama_state *state, size_t tokens, float *keys);

/* Appends tokens to the sequence, and writes the logits of the last `logit_rows` of them. */
bool llama_forward(const llama_model *model, llama_state *state, const size_t *ids, size_t tokens,
                   float *logits, size_t logit_rows);

#endif
