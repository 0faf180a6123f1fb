#define HAS_DOT
#define HAS_INT8_MATRICES
#include "simd/neon.h"

#include "kernels/int8.h"

const int8_kernels swiglu_neon_i8mm_int8 = INT8_TABLE;
