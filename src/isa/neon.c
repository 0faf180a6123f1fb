#include "isa/neon.h"

#include "kernels/all.h"

const kernels swiglu_neon_kernels = KERNEL_TABLE;

void swiglu_neon_int8(const slice_product *product, prefetcher *ahead) {
    multiply_int8(product, ahead);
}
