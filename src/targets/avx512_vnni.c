#define HAS_VNNI
#include "simd/avx512.h"

#include "kernels/int8.h"

const int8_kernels swiglu_avx512_vnni_int8 = INT8_TABLE;
