/* What an inference layer holds. */
#ifndef SWIGLU_INFER_LAYER_H
#define SWIGLU_INFER_LAYER_H

#include "base/arena.h"
#include "gemm/input.h"
#include "ops/config.h"

typedef enum role { GATE, UP, DOWN, ROLES } role;

/* A matrix that the form lacks has no rows. A linear layer is a down projection alone. */
struct swiglu_layer {
    operand matrices[ROLES];
    size_t d_in, d_out;
    activation act;
    swiglu_norm norm; /* the weight is null for none */
    arena home;
};

struct swiglu_linear {
    swiglu_layer layer;
};

static inline bool has_matrix(const swiglu_layer *layer, role which) {
    return layer->matrices[which].rows > 0;
}

/* Checks a description, and gives the layer as it would be if it borrowed. */
swiglu_status swiglu_describe_layer(const swiglu_config *config, const swiglu_layer_desc *desc,
                                    array_list *arrays, swiglu_layer *layer);

/* Refuses a call whose outputs, which are in the list, overlap anything that the layer reads. */
swiglu_status swiglu_check_layer_apart(const swiglu_layer *layer, array_list *arrays);

#endif
