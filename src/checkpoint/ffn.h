/* One FFN of a checkpoint, ready for the library. Whatever changes it is applied, refused by name,
 * or named in a warning. */
#ifndef MODEL_FFN_H
#define MODEL_FFN_H

#include "recipe/recipe.h"

/* What the user says in place of the file: --activation and --layout. Each may be null. */
typedef struct ffn_flags {
    const char *activation, *layout;
} ffn_flags;

typedef struct ffn {
    ffn_tensors tensors;
    ffn_recipe recipe;
    warning_list warnings;

    swiglu_config config;
    swiglu_layer_desc desc; /* the three matrices, never transposed */
    swiglu_norm down_norm;  /* if it has a weight, it comes between the hidden values and down */
    void *copies[24];
    size_t copy_count;
} ffn;

/* The views point into the mapped file, unless a matrix has to be aligned or rearranged.
 * `expert` counts within the stack, if there is one. Free the layer even after a failure. */
bool ffn_open(const checkpoint *model, const ffn_site *site, size_t expert, ffn_flags flags,
              ffn *layer);
void ffn_free(ffn *layer);

#endif
