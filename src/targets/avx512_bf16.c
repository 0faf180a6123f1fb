#define WORD_COLUMNS 2
#include "simd/avx512.h"

/* The same bits as an FMA of the high halves and then one of the low, with subnormals flushed. */
INLINE vf v_accumulate_words(vf a, vf b, vf c) {
    return (vf)in_order((vi)_mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b));
}

#include "kernels/products/float_rows.h"
#include "kernels/products/float_tiles.h"

static void multiply(const slice_product *product, prefetcher *ahead) {
    multiply_floats(SWIGLU_BF16, *product, ahead);
}

static void multiply_rows(const row_product *product) { multiply_rows_as(SWIGLU_BF16, *product); }

const product_kernels swiglu_avx512_bf16 = {multiply, multiply_rows};
