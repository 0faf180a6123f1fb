#include "simd/portable.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_portable_kernels = KERNEL_TABLE;
const product_table swiglu_portable_products = {F32_ENTRIES, INT8_ENTRIES};
