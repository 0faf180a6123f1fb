/* From one FFN's tensors to the library's views of them. */
#ifndef MODEL_FFN_H
#define MODEL_FFN_H

#include "layers.h"

typedef struct projection_tensors {
    const tensor *weight, *bias; /* the bias is optional */
} projection_tensors;

typedef struct ffn_tensors {
    projection_tensors gate, up, down; /* a fused or plain layer has no gate */
    size_t d_model, d_hidden;
    size_t experts; /* stacked in each tensor, or 0 */
    bool fused, plain, transposed;
    swiglu_layout layout; /* if fused */
} ffn_tensors;

/* Checks that the tensors are there, and that their types and shapes make a layer. */
bool ffn_inspect(const checkpoint *model, const ffn_site *site, ffn_tensors *found);

/* "separate", "plain", or a fused layout's name. */
const char *ffn_arrangement(const ffn_tensors *found);
bool ffn_set_layout(ffn_tensors *found, const char *name);

typedef struct ffn {
    swiglu_config config;   /* without its activation */
    swiglu_layer_desc desc; /* the three matrices, never transposed */
    void *copies[9];
    size_t copy_count;
} ffn;

/* The views point into the mapped file, unless a matrix is misaligned or transposed there.
 * `expert` counts within the stack, if there is one. Free the layer even after a failure. */
bool ffn_load(const ffn_tensors *found, size_t expert, ffn *layer);
void ffn_free(ffn *layer);

#endif
