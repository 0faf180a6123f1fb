#define HAS_DOT
#include "isa/neon.h"

#include "kernels/multiply_int8.h"

void swiglu_neon_dot_int8(const slice_product *product, prefetcher *ahead) {
    multiply_int8(product, ahead);
}
