#define HAS_VNNI
#include "simd/avx512.h"

#include "kernels/products/multiply_blocks.h"
#include "kernels/products/multiply_int8.h"

const product_kernels swiglu_avx512_vnni_int8 = {multiply_int8, multiply_int8_rows};
