#include "contenders/sgemm_layer.h"

#include "support.h"

#include <stdlib.h>

struct sgemm_layer *sgemm_layer_load(const struct workload *workload, struct packing *packing,
                                     sgemm_product *product) {
    if (workload->active || !suits_peers(workload)) return NULL;
    for (int i = 0; i < MATRICES; i++)
        if (workload->stacks[i].first.type != SWIGLU_F32) return NULL;
    struct sgemm_layer *layer = allocate(1, sizeof *layer);
    *layer = (struct sgemm_layer){.workload = workload, .packing = packing, .product = product};
    for (int i = 0; i < MATRICES; i++) {
        layer->stacks[i] = workload->stacks[i];
        layer->copies[i] = workload->copies;
    }
    return layer;
}

void sgemm_layer_prepare(void *state, const struct job *job) {
    struct sgemm_layer *layer = state;
    layer->job = *job;
    free(layer->projections);
    layer->projections =
        allocate_resident(2 * job->tokens * layer->workload->config.d_hidden, sizeof(float));
}

static void project(const struct sgemm_layer *layer, int matrix, size_t copy, const float *x,
                    float *y) {
    const struct matrix_stack *stack = &layer->stacks[matrix];
    layer->product(stack, stack_matrix(stack, copy % layer->copies[matrix]), layer->job.tokens, x,
                   y);
}

void sgemm_layer_run(void *state, size_t copy) {
    const struct sgemm_layer *layer = state;
    const struct workload *workload = layer->workload;
    size_t tokens = layer->job.tokens, width = workload->config.d_hidden;
    float *gate = layer->projections, *up = gate + tokens * width;
    project(layer, GATE, copy, layer->job.x, gate);
    project(layer, UP, copy, layer->job.x, up);
    require(
        swiglu_gate(&workload->config.activation, &(swiglu_gating){.tokens = tokens,
                                                                   .width = width,
                                                                   .gate = gate,
                                                                   .up = up,
                                                                   .hidden = gate,
                                                                   .threads = workload->threads}));
    project(layer, DOWN, copy, gate, layer->job.y);
}

void sgemm_layer_unload(void *state) {
    struct sgemm_layer *layer = state;
    free(layer->projections);
    free(layer);
}
