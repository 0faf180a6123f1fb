#include "simd/neon.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_neon_kernels = KERNEL_TABLE;
const product_table swiglu_neon_products = {F32_ENTRIES, INT8_ENTRIES};
