#include "simd/avx512.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_avx512_kernels = KERNEL_TABLE;
const int8_kernels swiglu_avx512_int8 = INT8_TABLE;
