/* What an inference layer holds. */
#ifndef SWIGLU_INFER_LAYER_H
#define SWIGLU_INFER_LAYER_H

#include "base/arena.h"
#include "gemm/input.h"
#include "ops/config.h"

typedef enum role { GATE, UP, DOWN, ROLES } role;

typedef struct memory_span {
    const void *start;
    size_t bytes;
} memory_span;

/* A matrix that the form lacks has no rows. A linear layer is a down projection alone. */
struct swiglu_layer {
    operand matrices[ROLES];
    memory_span lenders[ROLES]; /* the linear layer that holds a matrix, if another does */
    size_t d_in, d_out;
    bool is_projection; /* a linear layer whose matrix the caller knows as `up` */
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

/* A token's gate values and then its up values, as backward needs them. */
static inline size_t projections_width(const swiglu_layer *layer) {
    return layer->matrices[GATE].rows + layer->matrices[UP].rows;
}

static inline bool wants_packing(const swiglu_layer_desc *desc) { return desc->pack || desc->fast; }

/* Checks a description, and gives the layer as it would be if it borrowed. */
swiglu_status swiglu_describe_layer(const swiglu_config *config, const swiglu_layer_desc *desc,
                                    array_list *arrays, swiglu_layer *layer);

/* The same for a linear layer. `desc` becomes its description as a layer. */
swiglu_status swiglu_describe_linear(const swiglu_linear_desc *given, swiglu_layer_desc *desc,
                                     array_list *arrays, swiglu_layer *layer);

/* Refuses a call whose outputs, which are in the list, overlap anything that the layer reads. The
 * list needs room for ARRAYS_OF_A_MATRIX more. */
enum { ARRAYS_OF_A_MATRIX = 3 };
swiglu_status swiglu_check_layer_apart(const swiglu_layer *layer, array_list *arrays);

#endif
