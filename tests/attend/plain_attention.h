/* The definition of attention, in scalar loops and in double. */
#ifndef TESTS_PLAIN_ATTENTION_H
#define TESTS_PLAIN_ATTENTION_H

#include "support/cases.h"

/* y, with the error that f32 arithmetic may make. It reads no row that a token does not see. */
table plain_attention(swiglu_attention a, const swiglu_batch *batch);

#endif
