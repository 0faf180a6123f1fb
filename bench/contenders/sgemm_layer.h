/* The layer as a BLAS user writes it: three products, with the library's gating pass between them
 * so that the products alone decide the comparison. */
#ifndef BENCH_SGEMM_LAYER_H
#define BENCH_SGEMM_LAYER_H

#include "contenders/contender.h"

/* y[tokens, rows] = x[tokens, columns] weights^T */
typedef void sgemm_product(const struct matrix_stack *shape, const void *weights, size_t tokens,
                           const float *x, float *y);

struct sgemm_layer {
    struct matrix_stack stacks[MATRICES]; /* one that packs points these at its own copies */
    size_t copies[MATRICES];              /* of which it may have fewer */
    const struct workload *workload;
    struct packing *packing;
    sgemm_product *product;
    struct job job;
    float *projections;
};

/* A contender's four calls. It takes dense f32 layers. */
struct sgemm_layer *sgemm_layer_load(const struct workload *workload, struct packing *packing,
                                     sgemm_product *product);
void sgemm_layer_prepare(void *state, const struct job *job);
void sgemm_layer_run(void *state, size_t copy);
void sgemm_layer_unload(void *state);

#endif
