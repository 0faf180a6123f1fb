/* A whole product by the loops of kernels/products/definitions.h. */
#ifndef TESTS_PLAIN_PRODUCT_H
#define TESTS_PLAIN_PRODUCT_H

#include "swiglu.h"

/* For dense weights, the batch's dense x and y, and the description's kind of activations. */
void multiply_plainly(const swiglu_linear_desc *desc, const swiglu_batch *batch);

#endif
