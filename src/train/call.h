/* What forward and backward share: a checked call, its workspace, and projecting a tile. */
#ifndef SWIGLU_TRAIN_CALL_H
#define SWIGLU_TRAIN_CALL_H

#include "base/arena.h"
#include "train/pass.h"
#include "train/products.h"

typedef enum direction { FORWARD, BACKWARD } direction;

typedef struct call {
    const network *net;
    const swiglu_batch *batch;
    size_t x_stride, y_stride;
    size_t tile_tokens;
    multiplier with;

    arena workspace;
    float *rows; /* [tile_tokens, row_width]: projections if none are saved, and their gradients */
    float *hidden;  /* [tile_tokens, d_hidden] */
    float *carries; /* [row_width], for the gradients of the biases in a long batch; or null */
    tallies *monitor;
} call;

/* Checks everything and opens the workspace, which the caller closes. */
swiglu_status swiglu_open_call(const swiglu_config *config, const network *net,
                               const swiglu_batch *batch, direction way, call *out);

/* The pass over the tile from token `first` on, with its rows ready: saved earlier, or made now. */
pass swiglu_start_tile(const call *c, size_t first, direction way);

#endif
