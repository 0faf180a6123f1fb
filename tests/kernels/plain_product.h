/* A whole product by the loops of kernels/products/definitions.h. */
#ifndef TESTS_PLAIN_PRODUCT_H
#define TESTS_PLAIN_PRODUCT_H

#include "swiglu.h"

/* For dense weights, the batch's dense x and y, and the description's kind of activations. */
void multiply_plainly(const swiglu_linear_desc *desc, const swiglu_batch *batch);

/* The same with both sides rounded to bf16, and added up as the dot instruction or as AMX does. */
void multiply_plainly_in_bf16(const swiglu_linear_desc *desc, const swiglu_batch *batch,
                              bool as_amx);

#endif
