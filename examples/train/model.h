/* A byte-level language model. The embeddings of the last few bytes, side by side, pass through
 * residual blocks, x += ffn(rmsnorm(x)), and a linear head predicts the next byte. */
#ifndef TRAIN_MODEL_H
#define TRAIN_MODEL_H

#include <swiglu.h>

enum {
    VOCABULARY = 256,
    CONTEXT = 8,
    EMBEDDING = 12,
    D_MODEL = CONTEXT * EMBEDDING,
    /* Three matrices of the one width have as many parameters as two of the other. */
    GATED_HIDDEN = 8 * D_MODEL / 3,
    PLAIN_HIDDEN = 4 * D_MODEL,
    MAX_BLOCKS = 64
};

/* The context, and then the byte to predict. */
typedef struct window {
    uint8_t bytes[CONTEXT + 1];
} window;

typedef struct tensor {
    size_t count;   /* 0 for a plain block's gate */
    bool is_matrix; /* and not a norm's weight */
    float *value, *gradient;
} tensor;

/* The model's tensors are these, and then those of each block. */
enum { BYTE_EMBEDDINGS, FINAL_NORM, HEAD, SHARED_TENSORS };
enum { NORM, GATE, UP, DOWN, BLOCK_TENSORS };
enum { MAX_TENSORS = SHARED_TENSORS + MAX_BLOCKS * BLOCK_TENSORS };

typedef struct block {
    swiglu_config config;
    tensor *tensors;
    float *input, *normed; /* kept for backward, like `saved` */
    void *saved;
    size_t saved_bytes;
    swiglu_monitor monitor; /* of the last forward */
} block;

typedef struct model {
    size_t block_count, tensor_count, parameters;
    block blocks[MAX_BLOCKS];
    tensor tensors[MAX_TENSORS];
    swiglu_batch batch; /* what every layer call shares: tokens, pool, precision and workspace */
    float *branch;      /* a layer's output in forward, and its input's gradient in backward */
    float *dstream;     /* the residual stream's gradient */
    float *output, *head_input, *logits;
} model;

typedef struct model_plan {
    size_t block_count;
    swiglu_form forms[MAX_BLOCKS];
    swiglu_function functions[MAX_BLOCKS];
} model_plan;

/* `shared` has the tokens, the pool and the precision of every call. */
model *model_create(const model_plan *plan, swiglu_batch shared, uint64_t seed);
void model_destroy(model *net);

/* Both take one window for each token. Forward gives the mean loss, in nats per byte; backward
 * follows it and overwrites every gradient. */
double model_forward(model *net, const window *windows);
void model_backward(model *net, const window *windows);

#endif
