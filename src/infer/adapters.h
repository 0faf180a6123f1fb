/* A batch's adapters, for a tile that has one job. */
#ifndef SWIGLU_INFER_ADAPTERS_H
#define SWIGLU_INFER_ADAPTERS_H

#include "infer/tile.h"

/* If the batch has adapters, checks all but their arrays and gives them to the tile, in `home`. */
swiglu_status swiglu_adopt_adapters(const swiglu_batch *batch, tile_adapters *home, token_tile *t);

/* Adds the adapters' arrays to the list, and their gradients unless `grads` is null. */
swiglu_status swiglu_check_adapter_arrays(const token_tile *t, const swiglu_layer_grads *grads,
                                          array_list *arrays);

/* The job has its inputs already. */
void swiglu_take_adapter_memory(arena *space, size_t tokens, token_tile *t);

/* The field of a caller's struct that is about a matrix. A linear layer's down matrix is `up`. */
static inline role field_for(const swiglu_layer *layer, role which) {
    if (has_matrix(layer, UP) || which == GATE) return which;
    return which == DOWN ? UP : DOWN;
}

static inline swiglu_adapter_grads adapter_grads_for(const swiglu_layer *layer,
                                                     const swiglu_layer_grads *grads, role which) {
    const role field = field_for(layer, which);
    return field == GATE ? grads->gate : field == UP ? grads->up : grads->down;
}

#endif
