#include "simd/avx512.h"

#include "kernels/all.h"

const kernels swiglu_avx512_kernels = KERNEL_TABLE;
const product_kernels swiglu_avx512_int8 = {multiply_int8, multiply_int8_rows};
