/* The types whose codebooks fit in registers. */
#define HAS_VNNI
#define HAS_VBMI
#include "simd/avx512.h"

#include "kernels/int8.h"

SMALL_CODEBOOK_TYPES(DECODING_OF)

#define DECODER_ENTRY(name) [INDEX_##name] = IF_KEPT(name, decode_parts_##name),

const product_table swiglu_avx512_vbmi_products = {
    .by[BY_INT8] = (const products[TYPE_COUNT]){SMALL_CODEBOOK_TYPES(ONE_ENTRY)
                                                    SMALL_CODEBOOK_TYPES(MANY_ENTRY)},
    .decoders = (decode_fn *const[TYPE_COUNT]){SMALL_CODEBOOK_TYPES(DECODER_ENTRY)}};
