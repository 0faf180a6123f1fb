/* Calls of the f32 layer, ready to be timed. */
#ifndef BENCH_STEP_H
#define BENCH_STEP_H

#include "contenders/backward_build.h"

/* The arrays that all steps of one shape share. A copy of the parameters is gate, up and down in a
 * row, which is also a fused layer, and a plain one with half as many hidden units again.
 * scripts/versus_pytorch.py mirrors the fields up to `turn`. */
struct problem {
    float *weights, *grads; /* [copies, parameters] */
    float *x, *y, *dy, *dx; /* [most tokens, d_model] */
    size_t d_model, d_hidden, parameters, copies;
    size_t turn;         /* every run takes the next copy, whoever ran last */
    double *expected[2]; /* y and dx of the gated and the plain layer, once they have been needed */
};

struct problem *new_problem(size_t d_model, size_t d_hidden, size_t most_tokens,
                            size_t rotate_bytes);
void free_problem(struct problem *problem);

typedef enum step_part {
    WHOLE_LAYER,
    PRODUCTS_ONLY, /* the layer's products, straight on OpenBLAS, with nothing between them */
    GATING_ONLY    /* forward's element-wise pass */
} step_part;

struct recipe {
    const char *name;
    step_part part;
    swiglu_gemm gemm;
    bool backward; /* after the forward */
    bool recompute;
    bool fused;
    bool gelu; /* the plain FFN of equal size */
    bool monitor;
    bool mixed_precision;
    const struct backward_build *earlier; /* optional, for separate weights: the build to call */
    int threads;                          /* 0 for the caller's */
};

/* The contenders of the training suite, up to a null name. */
extern const struct recipe training_recipes[];

/* Whether this build can run it. */
bool is_available(const struct recipe *recipe);

struct step {
    struct recipe recipe;
    struct problem *problem;
    swiglu_config config;
    swiglu_batch batch;
    swiglu_monitor monitor;
};

/* `allocator` gives the saved projections and the workspace; null is allocate_resident. */
struct step *new_step(struct problem *problem, const struct recipe *recipe, size_t tokens,
                      int threads, void *(*allocator)(size_t count, size_t size));
void free_step(struct step *step);

/* A racer's `run`, for a step. */
void run_step(void *arg);

/* Where the matrices of that step lie in one copy of the weights or gradients. */
struct matrices {
    float *gate, *up, *down;
};
struct matrices step_matrices(const struct step *step, float *parameters);

/* Runs a whole layer's step, and returns the largest relative error of its outputs. */
double step_error(struct step *step);

#endif
