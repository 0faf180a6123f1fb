/* The types whose codebooks fit in registers, in place of avx512.c's and avx512_vnni.c's. */
#define HAS_VNNI
#define HAS_VBMI
#include "simd/avx512.h"

#include "kernels/int8.h"

SMALL_CODEBOOK_TYPES(DECODING_OF)

#define VBMI_ENTRY(name)                                                                           \
    [INDEX_##name] = {IF_KEPT(name, decode_parts_##name),                                          \
                      .by_int8.of = {[INT8_ONE_TOKEN] = IF_KEPT(name, one_token_##name),           \
                                     [INT8_TILES] = IF_KEPT(name, many_tokens_##name)}},

const codebook_kernels swiglu_avx512_vbmi[TYPE_COUNT] = {SMALL_CODEBOOK_TYPES(VBMI_ENTRY)};
