#define HAS_DOT
#include "isa/neon.h"

#include "kernels/multiply_blocks.h"
#include "kernels/multiply_int8.h"

const product_kernels swiglu_neon_dot_int8 = {multiply_int8, multiply_int8_rows};
