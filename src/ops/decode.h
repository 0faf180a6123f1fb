#ifndef SWIGLU_OPS_DECODE_H
#define SWIGLU_OPS_DECODE_H

#include "swiglu.h"

/* One row of swiglu_decode, for a view that has been checked, and without its scale. */
void swiglu_decode_row(const swiglu_matrix *view, size_t row, size_t columns, float *values);

#endif
