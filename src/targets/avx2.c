#include "simd/avx2.h"

#include "kernels/all.h"

const kernels swiglu_avx2_kernels = KERNEL_TABLE;
const product_kernels swiglu_avx2_int8 = {multiply_int8, multiply_int8_rows};
