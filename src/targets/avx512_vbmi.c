/* The types whose codebooks fit in registers, in place of avx512.c's and avx512_vnni.c's. */
#define HAS_VNNI
#define HAS_VBMI
#include "simd/avx512.h"

#include "kernels/int8.h"

SMALL_CODEBOOK_TYPES(DECODING_OF)

#define VBMI_ENTRY(name)                                                                           \
    [INDEX_##name] = {IF_KEPT(name, decode_parts_##name), {{INT8_PRODUCTS(name)}}},

const codebook_kernels swiglu_avx512_vbmi[TYPE_COUNT] = {SMALL_CODEBOOK_TYPES(VBMI_ENTRY)};
