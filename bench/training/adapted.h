/* A frozen layer with adapters, and what it should give. */
#ifndef BENCH_ADAPTED_H
#define BENCH_ADAPTED_H

#include "contenders/workload.h"

enum { RANK = 16 };

/* The copies of a layer, each with adapters of its own, so that both come from memory. */
struct adapted_model {
    struct workload workload;
    float *parameters; /* for each copy: A and B of gate, of up and of down */
    float *x, *dy;
};

struct adapted_model new_adapted_model(const struct options *options, const swiglu_config *config,
                                       swiglu_type type, size_t most_tokens);
void free_adapted_model(const struct adapted_model *model);

static inline size_t floats_of_adapter(const swiglu_config *config) {
    return RANK * (config->d_model + config->d_hidden);
}

/* So many equal copies of a layer's. */
float *new_adapter_parameters(const swiglu_config *config, size_t copies);

/* One matrix's part of a layer's parameters, or of their gradients. */
swiglu_adapter_grads arrays_at(const struct workload *workload, float *all, int matrix);
swiglu_adapters adapters_in(const struct workload *workload, float *all);
swiglu_adapters adapters_of_copy(const struct adapted_model *model, size_t copy);

/* Without adapters or a workspace. */
swiglu_batch new_adapted_batch(const struct adapted_model *model, size_t tokens, bool saves);
swiglu_layer_grads new_adapted_grads(const struct adapted_model *model, size_t tokens);
/* The workspace too. */
void free_adapted_arrays(const swiglu_batch *batch, const swiglu_layer_grads *grads);

/* The first copy's results for DISTINCT_TOKENS tokens, in double. */
struct expectation {
    double *plain_y, *y, *dx;
    double *gradients; /* of the whole batch, laid out as the parameters are */
};

struct expectation expectation_of(const struct adapted_model *model, size_t tokens);
void free_expectation(const struct expectation *e);

/* The largest over dx and the adapters' gradients. */
double error_of_gradients(const struct adapted_model *model, const swiglu_layer_grads *grads,
                          size_t tokens, const struct expectation *e);

#endif
