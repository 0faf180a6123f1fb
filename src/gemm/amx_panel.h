/* The product of one panel on AMX. */
#ifndef SWIGLU_GEMM_AMX_PANEL_H
#define SWIGLU_GEMM_AMX_PANEL_H

#include "gemm/plan.h"

/* swiglu_multiply_by_plan for AMX_TILES. `whole` has the panel's format, inputs and sums. */
void swiglu_multiply_on_amx(product_plan plan, const panel_product *product, slice_product whole,
                            panel_scratch *scratch);

#endif
