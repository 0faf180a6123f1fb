/* The library's widening to bf16, built for AVX2. No real CPU needs it, as AMX comes with AVX-512.
 */
#include "simd/avx2.h"

#include "kernels/elementwise/convert.h"

INLINE vu v_round_to_pairs(vf low, vf high) {
    return rounded_to_bf16(low) | rounded_to_bf16(high) << 16;
}

#include "kernels/bf16_strips.h"

const product_table avx2_bf16_strips = {BF16_STRIPS_ENTRIES};
