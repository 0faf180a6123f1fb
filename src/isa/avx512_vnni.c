#define HAS_VNNI
#include "isa/avx512.h"

#include "kernels/multiply_blocks.h"
#include "kernels/multiply_int8.h"

const product_kernels swiglu_avx512_vnni_int8 = {multiply_int8, multiply_int8_rows};
