#define HAS_VNNI
#include "simd/avx2.h"

#include "kernels/int8.h"

const product_table swiglu_avx2_vnni_products = {INT8_ENTRIES};
