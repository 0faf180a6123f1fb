/* Every kernel, for the instruction set whose header was included first. */
#ifndef SWIGLU_KERNELS_ALL_H
#define SWIGLU_KERNELS_ALL_H

#include "kernels/decoders/decode.h"
#include "kernels/decoders/pack.h"
#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/gate.h"
#include "kernels/elementwise/quantise.h"
#include "kernels/elementwise/rows.h"
#include "kernels/products/multiply_float.h"
#include "kernels/products/multiply_int8.h"

#define KERNEL_TABLE                                                                               \
    {                                                                                              \
        .gate = gate, .gate_backward = gate_backward, .count_magnitudes = count_magnitudes,        \
        .scale_rows = scale_rows, .transpose = transpose, .dot = dot,                              \
        .scale_product = scale_product, .to_half = to_half, .from_half = from_half,                \
        .round_rows = round_rows, .quantise = quantise, .pack = pack, .decode = decode,            \
        .f32 = {multiply_float, multiply_rows},                                                    \
        .single_pass_tokens = ACCUMULATORS / (PANEL / LANES),                                      \
        .widen_from_tokens = WIDEN_FROM_TOKENS                                                     \
    }

#endif
