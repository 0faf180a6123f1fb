#include "isa/avx512.h"

#include "kernels/all.h"

const kernels swiglu_avx512_kernels = KERNEL_TABLE;

void swiglu_avx512_int8(const slice_product *product, prefetcher *ahead) {
    multiply_int8(product, ahead);
}
