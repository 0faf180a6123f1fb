#include "simd/neon.h"

#include "kernels/all.h"

const kernels swiglu_neon_kernels = KERNEL_TABLE;
const product_kernels swiglu_neon_int8 = {multiply_int8, multiply_int8_rows};
