/* From one FFN's tensors to the library's views of them. */
#ifndef MODEL_MATRICES_H
#define MODEL_MATRICES_H

#include "ffn.h"

/* Fills in the layer's `desc` and `down_norm` from its tensors and recipe. */
bool load_matrices(ffn *layer, size_t expert);

#endif
