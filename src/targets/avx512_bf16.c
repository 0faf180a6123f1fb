#define HAS_BF16_PAIRS
#include "simd/avx512.h"

#include "kernels/bf16_pairs.h"

const products swiglu_avx512_bf16 = BF16_PAIRS_TABLE;
