#define HAS_DOT
#include "simd/neon.h"

#include "kernels/products/multiply_blocks.h"
#include "kernels/products/multiply_int8.h"

const product_kernels swiglu_neon_dot_int8 = {multiply_int8, multiply_int8_rows};
