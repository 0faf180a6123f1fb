/* The adapters of a job. */
#ifndef SWIGLU_INFER_ADAPTERS_H
#define SWIGLU_INFER_ADAPTERS_H

#include "infer/tile.h"

/* If there are adapters, checks all but their arrays and gives them to the job, in `home`. */
swiglu_status swiglu_give_adapters(const swiglu_adapters *given, job_adapters *home,
                                   layer_job *work);

/* The same for a batch's adapters, and a tile whose one job is the call's layer. */
swiglu_status swiglu_adopt_adapters(const swiglu_batch *batch, job_adapters *home, token_tile *t);

/* Adds the adapters' arrays to the list, and their gradients unless `grads` is null. */
enum { ARRAYS_OF_ADAPTERS = 4 * ROLES };
swiglu_status swiglu_check_adapter_arrays(const layer_job *work, const swiglu_layer_grads *grads,
                                          array_list *arrays);

/* The job has its inputs already, and may have no adapters. */
void swiglu_take_adapter_memory(arena *space, size_t tokens, bool mixed_precision, layer_job *work);

void swiglu_clear_adapter_gradients(const layer_job *work, const swiglu_layer_grads *grads);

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
