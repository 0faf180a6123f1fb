/* Running one tile of tokens through one layer, or through several whose results are added up. */
#ifndef SWIGLU_INFER_TILE_H
#define SWIGLU_INFER_TILE_H

#include "gemm/panel.h"
#include "infer/layer.h"

/* One layer and the tile's tokens that go through it. */
typedef struct job {
    const swiglu_layer *layer;
    size_t tokens;
    const uint32_t *places; /* of its tokens in the tile; null for all of them, unweighted */
    const float *weights;
    input inputs[ROLES];
} job;

/* What each task has to itself. */
typedef struct task_memory {
    uint8_t *start;
    size_t stride;
    size_t tokens;
} task_memory;

typedef struct tile {
    job *jobs;
    size_t job_count;
    size_t tokens;
    const float *x;
    float *y;
    size_t x_stride, y_stride;
    float scale;
    bool accumulate;
    team workers;
    task_memory memory;
} tile;

task_memory swiglu_take_task_memory(arena *space, size_t tokens, const team *workers);

/* Gives the job room for the inputs of its matrices. */
void swiglu_take_inputs(arena *space, job *work);

/* Reads all of x before it writes any of y. */
void swiglu_run_tile(const tile *t);

/* Checks the batch's x, y and workspace, adds them to the list, and fills in the tile's fields that
 * come from the batch. */
swiglu_status swiglu_check_run(const swiglu_layer *layer, const swiglu_batch *batch,
                               size_t workspace_bytes, array_list *arrays, tile *t);

static inline void move_to_tokens(tile *t, const swiglu_batch *batch, size_t first, size_t most) {
    t->tokens = min_size(most, batch->tokens - first);
    t->x = batch->x + first * t->x_stride;
    t->y = batch->y + first * t->y_stride;
}

#endif
