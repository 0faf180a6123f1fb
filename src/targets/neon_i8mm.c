#define HAS_DOT
#define HAS_INT8_MATRICES
#include "simd/neon.h"

#include "kernels/int8.h"

const product_table swiglu_neon_i8mm_products = {INT8_ENTRIES};
