/* A step is some nodes of a graph, which one custom node replaces with calls of the library. */
#ifndef SWIGLU_GGML_STEPS_STEP_H
#define SWIGLU_GGML_STEPS_STEP_H

#include "copies.h"

/* In the order in which they are tried. Each has a file of its name. */
typedef enum step_kind {
    EXPERTS_STEP,   /* anything whose tokens choose their matrices */
    FFN_STEP,       /* a dense FFN */
    PRODUCTS_STEP,  /* one product, or several of one input */
    HEADS_STEP,     /* a product with a matrix for each head */
    ATTENTION_STEP, /* ggml's flash attention, which has no terms */
    STEP_KINDS
} step_kind;

/* A product, and the scale and bias that follow it. */
typedef struct term {
    matrices matrices;
    size_t half; /* which one this is, if they are halved */
    const tensor *product;
    const tensor *result; /* the last of its nodes */
} term;

/* An FFN's terms are UP, DOWN and perhaps GATE. */
enum { UP, DOWN, GATE, MOST_TERMS = 4 };

/* Memory that only grows. Growing loses its contents. */
typedef struct scratch {
    void *memory;
    size_t bytes;
} scratch;

/* What the steps of one CPU back end share. They run one after another. */
typedef struct resources {
    atomic_bool failed;
    bool has_spoilt_step; /* in this graph */
    scratch input, routes, rows;
    scratch
        workspaces[SWIGLU_MAX_THREADS]; /* for each task. A call on the whole crew has the first */
    crew crew;
} resources;

typedef struct step {
    whole_tensor node; /* which is all that ggml hands back */
    step_kind kind;
    int first, last; /* the nodes that it replaces */
    const tensor *result;
    term terms[MOST_TERMS];
    size_t term_count;
    swiglu_config config; /* of an FFN, or of each expert */
    const tensor *shares; /* if the experts' results are weighted and summed */
    resources *resources;
    bool is_spoilt; /* its result has NaN or infinity, which no earlier step gave it */
    atomic_bool has_coordinator, is_over;
} step;

static inline const tensor *input_of(const step *s) {
    return s->kind == ATTENTION_STEP ? s->result->src[QUERIES] : s->terms->product->src[1];
}
static inline crew *crew_of(const step *s) { return &s->resources->crew; }

/* ---- For running one. What fails has logged why, and gives false. ---- */

bool ok(swiglu_status status);
bool reserve(scratch *space, size_t bytes);
bool give_workspace(scratch *space, swiglu_batch *batch, size_t bytes);
void free_resources(resources *r);

/* Moves x to dense memory of ours. There is one such memory, so a step does this only once. */
bool stage(const step *s, tensor *x);

/* Whether a term's input is to be rounded to that precision: PRECISION_Q8 or PRECISION_BF16. */
bool rounds_to(const term *t, int precision);

/* Whether the library may choose how to round. It would take f32 and f16 weights to bf16, which
 * ggml never does, so every term must be rounded anyway. */
bool mixes_precision(const step *s);

#endif
