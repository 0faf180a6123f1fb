#define HAS_VNNI
#include "simd/avx2.h"

#include "kernels/int8.h"

const int8_kernels swiglu_avx2_vnni_int8 = INT8_TABLE;
