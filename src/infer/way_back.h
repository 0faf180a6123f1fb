/* Backward through a layer's frozen weights and its adapters, for one tile of tokens. */
#ifndef SWIGLU_INFER_WAY_BACK_H
#define SWIGLU_INFER_WAY_BACK_H

#include "infer/adapters.h"
#include "infer/batch.h"

/* What an expert has besides, for the tile's tokens. All null for any other layer. */
typedef struct expert_tokens {
    float *dy;            /* the gradients' dy, which is dense and may be overwritten */
    const float *weights; /* null if only `dweights` is wanted */
    float *dweights;      /* optional */
} expert_tokens;

/* It points into itself, and so cannot be copied. */
typedef struct way_back {
    const swiglu_layer *layer;
    const swiglu_batch *batch;
    swiglu_layer_grads grads;
    size_t dy_stride;
    expert_tokens routed;

    /* As forward has them, to recompute the projections. */
    token_tile t;
    layer_job job;
    job_adapters adapters;

    /* In the workspace, each for one tile. */
    float *dprojections; /* recomputed projections lie here first */
    float *hidden;       /* dhidden lies here first */
    float *dinput; /* the gradient of x after the norm, which then takes the hidden values' place */
    float *normalized;
    float *shrunk, *dshrunk; /* between one adapter's A and B */
    void *scratch;           /* for either kind of product */
} way_back;

/* Checks the batch's thread fields and adapters. The caller adds the gradients and the tile's x. */
swiglu_status swiglu_start_way_back(const swiglu_layer *layer, const swiglu_batch *batch,
                                    way_back *w);

/* For up to LAYER_TILE_TOKENS. */
void swiglu_lay_out_way_back(arena *space, size_t tokens, way_back *w);

bool swiglu_wants_a_gradient(const way_back *w);

/* Is done with the tile's dy before it writes dx, which may be the same array. */
void swiglu_back_through_tile(way_back *w, arena workspace);

/* Checks a backward call's batch, dy and dx, as swiglu_check_batch does a run's. */
swiglu_status swiglu_check_backward_batch(const swiglu_batch *batch, const swiglu_layer *layer,
                                          const swiglu_layer_grads *grads, array_list *arrays,
                                          token_tile *t);

#endif
