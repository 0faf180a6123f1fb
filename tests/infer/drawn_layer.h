/* Layers whose every axis is drawn at random. First comes a plan, which costs nothing, so that a
 * case can be made to fit its time. */
#ifndef TESTS_DRAWN_LAYER_H
#define TESTS_DRAWN_LAYER_H

#include "support/adapter_case.h"

enum { OF_GATE, OF_UP, OF_DOWN, MATRICES };

static inline bool one_in(size_t n) { return random_below(n) == 0; }
static inline size_t random_padding(void) { return random_flag() ? 0 : 1 + random_below(17); }

typedef struct matrix_plan {
    swiglu_type type;
    matrix_style style;
    float scale;
    bool lent; /* it is packed as a linear layer first, and given as `packed` */
} matrix_plan;

typedef struct layer_plan {
    swiglu_config config; /* SWIGLU_PROJECTION stands for a linear layer of the matrix OF_UP */
    matrix_plan matrices[MATRICES];
    bool pack, int8, bf16, fast;
    bool own_memory;
    threading packers;
} layer_plan;

/* All but the sizes. Most of its matrices have the `usual` type, as in real models. */
layer_plan draw_plan(swiglu_form form, swiglu_type usual);

/* Of plans that share d_model. A size may be any up to `most`, rounded up to whole blocks. */
void draw_sizes(layer_plan *plans, size_t count, size_t most);

size_t weights_in_plan(const layer_plan *plan);
bool is_wholly_packed(const layer_plan *plan);

/* Appends to the text. */
void describe_plan(const layer_plan *plan, char *text, size_t size);

typedef struct drawn_layer {
    frozen_layer made;
    swiglu_linear *lenders[MATRICES];
    reference_layer reference;
    swiglu_norm norm;
} drawn_layer;

/* The norm's weight may be null. Whatever gets packed can no longer be read where it was. */
drawn_layer make_layer(const layer_plan *plan, swiglu_norm norm);
void destroy_layer(const drawn_layer *layer);

forward_pass drawn_reference(const drawn_layer *layer, table x);

#endif
