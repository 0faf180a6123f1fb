/* Level 3: random layers and batches, and their checks against the reference. */
#ifndef TESTS_INFERENCE_CASE_H
#define TESTS_INFERENCE_CASE_H

#include "matrices.h"
#include "variants.h"

typedef struct batch_case {
    size_t tokens;
    size_t padding; /* between rows of x and of y */
    bool in_place;  /* where x and y are equally wide */
    bool accumulate;
    float scale;
    bool workspace;
    threading threads;
    bool mixed_precision;
} batch_case;

/* A batch with a random x. Its y is random when accumulating, and otherwise NaN. */
swiglu_batch random_batch(const batch_case *c, size_t d_in, size_t d_out);

/* What the batch's y should become, given the layer's result. Call it before the run. */
table expected_output(const swiglu_batch *batch, table result);

typedef struct layer_case {
    swiglu_config config;
    swiglu_type gate, up, down;
    matrix_style style;
    layer_mode mode;
    bool normalize;
    bool own_memory;
    batch_case batch; /* its threads also pack */
} layer_case;

/* A gated layer of one type. The sizes are rounded up to whole blocks. */
layer_case uniform_layer(swiglu_type type, size_t d_model, size_t d_hidden, layer_mode mode);

swiglu_norm random_norm(size_t width);
size_t output_width(const swiglu_config *config);
swiglu_layer_desc random_layer_desc(const layer_case *c);
swiglu_layer *create_layer(const swiglu_config *config, const swiglu_layer_desc *desc);
forward_pass layer_reference(const swiglu_config *config, const swiglu_layer_desc *desc, table x);
void check_layer(const layer_case *c);

typedef struct linear_case {
    size_t d_in, d_out;
    swiglu_type type;
    matrix_style style;
    layer_mode mode;
    bool normalize;
    bool own_memory;
    batch_case batch;
} linear_case;

swiglu_linear_desc random_linear_desc(const linear_case *c);
swiglu_linear *create_linear(const swiglu_linear_desc *desc);
void check_linear(const linear_case *c);

/* Routes each token to `per_token` different experts, in random order. */
swiglu_experts random_routing(swiglu_layer *const *layers, size_t count, size_t per_token,
                              size_t tokens);

#endif
