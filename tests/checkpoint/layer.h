/* One small FFN in a fixture, and the check that swiglu-bench applies that very layer. */
#ifndef TESTS_CHECKPOINT_LAYER_H
#define TESTS_CHECKPOINT_LAYER_H

#include "support/model_file.h"

enum { D = 32, H = 96, ROWS = 5 };

#define APPLY " --input x.f32 --output y.f32"

typedef struct stored_layer {
    swiglu_config config;
    swiglu_weights weights;
} stored_layer;

/* How a checkpoint names a layer. Without a gate it is plain, or else fused. */
typedef struct layer_names {
    const char *gate, *up, *down;
    swiglu_layout layout;
    bool fused, biases;
} layer_names;

extern const layer_names llama_names, gguf_names;

stored_layer add_layer(fixture *file, const char *stem, layer_names names);

/* Splits [2 H, D] weights and their optional bias, by plain loops. */
void unfuse_into(stored_layer *layer, swiglu_layout layout, const float *weights,
                 const float *bias);

float *write_input(void); /* ROWS rows, in x.f32 */

/* Runs `--model ARGUMENTS` on new rows, compares with the reference, and returns what it said. */
const char *assert_applies(const stored_layer *layer, const char *arguments);

/* Likewise, and its warnings hold the |-separated phrases. For null, it has no warning. */
void assert_applies_warning(const stored_layer *layer, const char *arguments, const char *phrases);

#endif
