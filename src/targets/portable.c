#include "simd/portable.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_portable_kernels = KERNEL_TABLE;
const int8_kernels swiglu_portable_int8 = INT8_TABLE;
