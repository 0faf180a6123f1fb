#include "simd/neon.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_neon_kernels = KERNEL_TABLE;
const int8_kernels swiglu_neon_int8 = INT8_TABLE;
