#include "isa/portable.h"

#include "kernels/all.h"

const kernels swiglu_portable_kernels = KERNEL_TABLE;

void swiglu_portable_int8(const slice_product *product, prefetcher *ahead) {
    multiply_int8(product, ahead);
}
