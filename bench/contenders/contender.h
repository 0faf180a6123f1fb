/* A contender is one way to run a layer for inference: one of the library's, or a peer's. */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include "contenders/attention.h"
#include "probes.h"
#include "support/blocks.h"

#include <swiglu.h>

enum { GATE, UP, DOWN, MATRICES };

/* Dense matrices of one shape and type, each right after the last: [copies, experts, rows]. */
struct matrix_stack {
    swiglu_matrix first; /* its data is null for a plain layer's gate */
    size_t rows, columns;
    size_t bytes; /* of one matrix, without separate scales */
};

/* The weights. Every copy holds the same values, so a contender may repack one and duplicate it. */
struct workload {
    swiglu_config config;
    struct matrix_stack stacks[MATRICES];
    /* Of the f32, f16 and bf16 weights: "bf16" if each is one, "full" if not, "quantised" if none.
     */
    const char *values;
    size_t copies;
    size_t experts; /* 1 for a dense layer */
    size_t active;  /* experts for each token; 0 for a dense layer */
    int threads;    /* the library's contenders let it fall between runs */
};

/* One batch. The routing changes between runs, in place. */
struct job {
    size_t tokens;
    float *x, *y;
    int32_t *chosen; /* [tokens, active] */
    float *weights;  /* [tokens, active] */
};

/* What packing one copy took. */
struct packing {
    double seconds;
    size_t bytes;
    size_t resident_bytes; /* those that were written, if known: compressed floats leave some */
};

struct contender {
    const char *name;
    bool packs;
    enum arithmetic arithmetic; /* the library's contenders only: peers choose for themselves */

    /* Returns null if it cannot run these weights, or would only repeat its unpacked sibling.
     * Both arguments outlive the state, and it may fill `packing` as late as `prepare`. */
    void *(*load)(const struct contender *contender, const struct workload *workload,
                  struct packing *packing);
    /* Does all that can be done before the clock starts. */
    void (*prepare)(void *state, const struct job *job);
    void (*run)(void *state, size_t copy);
    void (*unload)(void *state);
};

/* A peer's module exports one of these, named bench_contender_family. */
struct contender_family {
    const char *name;
    const char *(*describe)(void);           /* optional: the version, and the kernels in use */
    struct contender contenders[9];          /* up to the first null name */
    const struct attention_calls *attention; /* optional */
};

#define EXPORTED __attribute__((visibility("default")))

static inline const void *stack_matrix(const struct matrix_stack *stack, size_t index) {
    return (const char *)stack->first.data + index * stack->bytes;
}

static inline enum arithmetic narrowest_for_type(swiglu_type type) {
    if (is_quantised(type)) return IN_INT8;
    return type == SWIGLU_BF16 ? IN_BF16 : IN_F32;
}

static inline enum arithmetic narrowest_arithmetic(const struct workload *workload) {
    enum arithmetic narrowest = IN_F32;
    for (int i = 0; i < MATRICES; i++) {
        enum arithmetic own = narrowest_for_type(workload->stacks[i].first.type);
        if (own > narrowest) narrowest = own;
    }
    return narrowest;
}

/* The layers that the peers' adapters take: SwiGLU proper, in GGUF's types, with no bias or scale.
 */
static inline bool suits_peers(const struct workload *workload) {
    for (int i = 0; i < MATRICES; i++) {
        const swiglu_matrix *matrix = &workload->stacks[i].first;
        if (matrix->bias || matrix->scales || matrix->scale != 0) return false;
    }
    const swiglu_activation *activation = &workload->config.activation;
    return workload->config.form == SWIGLU_GATED && activation->function == SWIGLU_SWISH &&
           (activation->beta == 0 || activation->beta == 1) && activation->gate_max == 0 &&
           activation->up_limit == 0 && activation->up_offset == 0 && activation->function_max == 0;
}

#endif
