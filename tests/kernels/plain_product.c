#include "plain_product.h"

#include <stdlib.h>

#include "simd/portable.h"

#include "gemm/operand.h"
#include "kernels/decoders/strip.h"
#include "kernels/products/definitions.h"
#include "support/temporary.h"

static float in_two_roundings(float a, float b, float c) { return a * b + c; }

static multiply_add_fn *multiply_add(void) {
    return strcmp(swiglu_isa(), "portable") == 0 ? in_two_roundings : fmaf;
}

/* One row, through the portable decoder. Every lane of the strip gets that row. */
static void decode_row(const swiglu_linear_desc *desc, size_t row, plain_weights *to) {
    const swiglu_matrix *view = &desc->weight;
    const format f = format_of(view->type);
    const type_kernels *portable = &swiglu_portable_kernels.types[f.index];
    const size_t parts = desc->d_in / PART, group = view->group_size;
    const strip_source source = {.data = (const uint8_t *)view->data +
                                         row * source_bytes(&f, desc->d_in),
                                 .depth = desc->d_in,
                                 .scales = group ? view->scales + row * (desc->d_in / group) : NULL,
                                 .group_size = group,
                                 .left_in_group = group};
    uint8_t *strip = malloc(strip_bytes(&f, desc->d_in));
    decoded_part *decoded = calloc(parts * STRIP_VECTORS, sizeof *decoded);
    if (!strip || !decoded) abort();
    portable->pack(&source, strip, &NO_PREFETCHES);
    portable->decode(strip, parts, 0, decoded, STRIP_VECTORS, &NO_PREFETCHES);
    for (size_t part = 0; part < parts; part++) {
        const decoded_part *w = &decoded[part * STRIP_VECTORS];
        to[part] = (plain_weights){.scale = {w->scale[0][0], w->scale[1][0]},
                                   .minimum = {w->minimum[0][0], w->minimum[1][0]}};
        for (size_t i = 0; i < PART; i++)
            to[part].codes[i] = (uint8_t)(w->codes[i / 4][0] >> i % 4 * 8);
    }
    free(strip);
    free(decoded);
}

static void multiply_int8(const swiglu_linear_desc *desc, const swiglu_batch *batch) {
    const size_t parts = desc->d_in / PART;
    plain_inputs *x = temporary(batch->tokens * parts * sizeof *x);
    plain_weights *w = temporary(parts * sizeof *w);
    for (size_t i = 0; i < batch->tokens * parts; i++)
        x[i] = round_plainly(batch->x + i * PART, multiply_add());
    for (size_t row = 0; row < desc->d_out; row++) {
        decode_row(desc, row, w);
        for (size_t t = 0; t < batch->tokens; t++)
            batch->y[t * desc->d_out + row] = plain_int8_output(
                swiglu_find_format(desc->weight.type), parts, w, x + t * parts, multiply_add());
    }
}

static float nearest_bf16(float x) {
    int exponent = 0;
    const float significand = rintf(256 * frexpf(x, &exponent));
    return ldexpf(significand, exponent - 8);
}

static void multiply_floats(const swiglu_linear_desc *desc, const swiglu_batch *batch) {
    const size_t depth = desc->d_in;
    float *w = temporary(desc->d_out * depth * sizeof *w), *x = temporary(depth * sizeof *x);
    if (swiglu_decode(&desc->weight, desc->d_out, depth, w) != SWIGLU_OK) abort();
    for (size_t t = 0; t < batch->tokens; t++) {
        const float *own = batch->x + t * depth;
        for (size_t k = 0; k < depth; k++)
            x[k] = desc->bf16_activations ? nearest_bf16(own[k]) : own[k];
        for (size_t row = 0; row < desc->d_out; row++)
            batch->y[t * desc->d_out + row] =
                plain_float_output(depth, w + row * depth, x, multiply_add());
    }
}

void multiply_plainly(const swiglu_linear_desc *desc, const swiglu_batch *batch) {
    (desc->int8_activations ? multiply_int8 : multiply_floats)(desc, batch);
}

static float *nearest_bf16s(const float *values, size_t count) {
    float *rounded = temporary(count * sizeof *rounded);
    for (size_t i = 0; i < count; i++) rounded[i] = nearest_bf16(values[i]);
    return rounded;
}

void multiply_plainly_in_bf16(const swiglu_linear_desc *desc, const swiglu_batch *batch,
                              bool as_amx) {
    const size_t depth = desc->d_in, rows = desc->d_out;
    float *exact = temporary(rows * depth * sizeof *exact);
    if (swiglu_decode(&desc->weight, rows, depth, exact) != SWIGLU_OK) abort();
    const float *w = nearest_bf16s(exact, rows * depth);
    const float *x = nearest_bf16s(batch->x, batch->tokens * depth);
    for (size_t t = 0; t < batch->tokens; t++)
        for (size_t row = 0; row < rows; row++)
            batch->y[t * rows + row] =
                as_amx ? plain_amx_output(depth, w + row * depth, x + t * depth)
                       : plain_float_output(depth, w + row * depth, x + t * depth, fmaf);
}
