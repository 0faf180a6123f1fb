#define HAS_DOT
#include "simd/neon.h"

#include "kernels/int8.h"

const int8_kernels swiglu_neon_dot_int8 = INT8_TABLE;
