#define HAS_VNNI
#include "isa/avx512.h"

#include "kernels/multiply_int8.h"

void swiglu_avx512_vnni_int8(const slice_product *product, prefetcher *ahead) {
    multiply_int8(product, ahead);
}
