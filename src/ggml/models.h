/* What each loader did: which weights we claimed from it, and which buffers then got them. A model
 * is all that one thread loads, from a first question about a weight until it starts a back end or
 * asks about the next model's. */
#ifndef SWIGLU_GGML_MODELS_H
#define SWIGLU_GGML_MODELS_H

#include "copies.h"

/* For the loading thread, in this order. */
void note_weight(const tensor *weight, bool is_claimed);
void note_buffer(buffer *b, bool is_mapped);
void note_end_of_loading(void);

/* Whether ggml would have repacked the weight, but for us. */
bool is_claimed(const tensor *weight);

/* Null for a weight that we pack. */
const char *why_borrowed(const tensor *weight);

/* Gives the matrices their copy, if they are to have one. The first call makes it. */
void find_copy(matrices *m, crew *c);

#endif
