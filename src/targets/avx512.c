#include "simd/avx512.h"

#include "kernels/all.h"
#include "kernels/int8.h"

const kernels swiglu_avx512_kernels = KERNEL_TABLE;
const product_table swiglu_avx512_products = {F32_ENTRIES, INT8_ENTRIES};
