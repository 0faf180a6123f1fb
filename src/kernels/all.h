/* Every kernel, for the instruction set whose header was included first. */
#ifndef SWIGLU_KERNELS_ALL_H
#define SWIGLU_KERNELS_ALL_H

#include "kernels/convert.h"
#include "kernels/decode.h"
#include "kernels/gate.h"
#include "kernels/multiply_float.h"
#include "kernels/multiply_int8.h"
#include "kernels/pack.h"
#include "kernels/quantise.h"
#include "kernels/rows.h"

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
