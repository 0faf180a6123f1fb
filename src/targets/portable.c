#include "simd/portable.h"

#include "kernels/all.h"

const kernels swiglu_portable_kernels = KERNEL_TABLE;
const product_kernels swiglu_portable_int8 = {multiply_int8, multiply_int8_rows};
