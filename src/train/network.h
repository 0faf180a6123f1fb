/* One view of separate and fused weights, and of their gradients.
 *
 * A token's projections lie in one row, in the order of the weights' rows: gate then up for
 * separate weights, the fused matrix's own order otherwise. `saved` is these rows, biases added. */
#ifndef SWIGLU_TRAIN_NETWORK_H
#define SWIGLU_TRAIN_NETWORK_H

#include "ops/config.h"

typedef struct parameter {
    const char *name, *grad_name;
    const float *values;
    float *grad;
} parameter;

/* A matrix and its bias. It has no rows if the layer lacks it. */
typedef struct projection {
    parameter matrix, bias;
    size_t rows, columns;
} projection;

enum { DOWN_PROJECTION = 2 };

typedef struct network {
    shape shape;
    /* Two that fill a token's row one after the other, then down. */
    projection projections[3];
    size_t row_width;
    swiglu_layout layout;

    const float *dy;
    float *dx;
    bool accumulate, accumulate_dx;
} network;

/* `grads` is null for forward. */
swiglu_status swiglu_view_separate(const swiglu_config *config, const swiglu_weights *weights,
                                   const swiglu_grads *grads, network *out);
swiglu_status swiglu_view_fused(const swiglu_config *config, const swiglu_fused_weights *weights,
                                const swiglu_fused_grads *grads, network *out);

/* A call that `recomputes` gate and up reads their biases, so their gradients demand them. */
swiglu_status swiglu_check_parameters(const network *net, bool recomputes, array_list *arrays);
swiglu_status swiglu_check_layout(swiglu_layout layout);

#endif
