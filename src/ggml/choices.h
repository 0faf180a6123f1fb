/* Which products we take, and which stay with ggml because it is faster or knows more. */
#ifndef SWIGLU_GGML_CHOICES_H
#define SWIGLU_GGML_CHOICES_H

#include "tensors.h"

/* Why we take no batch of a product, however long, or null. */
const char *why_never_taken(const tensor *product);

/* Whether ggml keeps some batch sizes of a product that we otherwise take. */
bool is_sometimes_left(const tensor *product);

bool should_take(const tensor *product);

/* For a loader's question about a repacking buffer: whether we want the weight instead. */
bool should_claim(const tensor *product);

#endif
