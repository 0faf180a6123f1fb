#include "simd/avx2.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_avx2_kernels = KERNEL_TABLE;
const product_table swiglu_avx2_products = {F32_ENTRIES, INT8_ENTRIES};
