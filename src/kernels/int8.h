/* The products with int8 inputs, for the instruction set whose header was included first. */
#ifndef SWIGLU_KERNELS_INT8_H
#define SWIGLU_KERNELS_INT8_H

#include "kernels/decoders/all.h"
#include "kernels/products/int8_few_tokens.h"

#define INT8_KERNELS_OF(name)                                                                      \
    static inline void int8_##name(const slice_product *product, prefetcher *ahead) {              \
        multiply_int8(&format_##name, decode_##name, product, ahead);                              \
    }                                                                                              \
    static inline void in_place_##name(const strip_source *source, const void *input, float *sums, \
                                       prefetcher *ahead) {                                        \
        multiply_in_place(&format_##name, pack_##name, decode_##name, *source, input, sums,        \
                          ahead);                                                                  \
    }

QUANTISED_TYPES(INT8_KERNELS_OF)

#define INT8_ENTRY(name) [INDEX_##name] = IF_KEPT(name, int8_##name),

#define IN_PLACE_ENTRY(name) [INDEX_##name] = IF_KEPT(name, in_place_##name),

#define INT8_TABLE                                                                                 \
    {                                                                                              \
        .part_bytes = input_part_bytes, .share_inputs = share_inputs, .round = round_to_int8,      \
        .multiply = {QUANTISED_TYPES(INT8_ENTRY)}, .in_place = {ONE_PART_TYPES(IN_PLACE_ENTRY)},   \
    }

#endif
