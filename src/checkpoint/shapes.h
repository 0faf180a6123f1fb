/* Which tensors make one FFN, and what their shapes say about it. */
#ifndef MODEL_SHAPES_H
#define MODEL_SHAPES_H

#include "layers.h"

/* All but the weight are optional. */
typedef struct projection_tensors {
    const tensor *weight, *bias;
    const tensor *scale;        /* for the whole matrix */
    const tensor *block_scales; /* for its rows or tiles, in FP8 and NVFP4 safetensors */
} projection_tensors;

typedef struct ffn_tensors {
    projection_tensors gate, up, down; /* a fused or plain layer has no gate */
    const tensor *down_norm;           /* optional: an RMSNorm's weight, before down */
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

/* How much of a naming's ending names the matrix: "up_proj" of "up_proj.weight". */
size_t matrix_name_length(const char *ending);

/* Counted from the innermost axis, which is 0. */
static inline size_t extent(const tensor *item, size_t axis) {
    return item->shape[item->rank - 1 - axis];
}

#endif
