#define HAS_BF16_PAIRS
#include "simd/avx512.h"

#include "kernels/bf16_pairs.h"

const product_table swiglu_avx512_bf16_products = {BF16_PAIRS_ENTRIES, BF16_STRIPS_ENTRIES};

/* For Intel's CPUs, whose dot instruction is slower than their FMAs. */
const product_table swiglu_avx512_bf16_strips = {BF16_STRIPS_ENTRIES};
