#include "isa/avx2.h"

#include "kernels/all.h"

const kernels swiglu_avx2_kernels = KERNEL_TABLE;

void swiglu_avx2_int8(const slice_product *product, prefetcher *ahead) {
    multiply_int8(product, ahead);
}
