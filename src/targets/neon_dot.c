#define HAS_DOT
#include "simd/neon.h"

#include "kernels/int8.h"

const product_table swiglu_neon_dot_products = {INT8_ENTRIES};
