/* Which of a graph's nodes come to this back end. */
#ifndef SWIGLU_GGML_CLAIMS_H
#define SWIGLU_GGML_CLAIMS_H

#include "imports.h"

/* A MUL_MAT or MUL_MAT_ID that our kernels run. We hand all else that we claim and do not fuse to
 * ggml's CPU back end. */
bool is_our_product(const struct ggml_tensor *node);

/* ggml's supports_op. It also notes which weights the node needs in their original form. */
bool claim(const struct ggml_tensor *node);

#endif
