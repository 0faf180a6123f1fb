#define HAS_VNNI
#include "simd/avx512.h"

#include "kernels/int8.h"

const product_table swiglu_avx512_vnni_products = {INT8_ENTRIES};
