/* Reads safetensors where it lies in memory: a length, a JSON header, and the data. */
#ifndef MODEL_SAFETENSORS_H
#define MODEL_SAFETENSORS_H

#include "tensor.h"

/* The format has no magic number, but its header starts with a brace. */
bool safetensors_is_likely(byte_span file);

/* Adds the file's tensors to the table. */
bool safetensors_parse(byte_span file, tensor_table *tensors);

/* The format lacks NVFP4, and stores it as bytes of two codes with an FP8 weight_scale for each 16.
 * This gives such tensors of a sorted table their real type and shape. Their data stays the codes
 * alone. */
void safetensors_find_nvfp4(tensor_table *tensors);

#endif
