/* What the products compute, as plain loops. Read these first: the kernels beside them are faster
 * ways to the same bits, which tests/kernels/test_products.c checks for each of them. Only the two
 * kernels on the caller's rows add up in another order. The library itself does not call these.
 *
 * A plain output is one row of weights times one token. */
#ifndef SWIGLU_KERNELS_PRODUCTS_DEFINITIONS_H
#define SWIGLU_KERNELS_PRODUCTS_DEFINITIONS_H

#include <math.h>

#include "kernels/table.h"

/* a * b + c: fmaf, or two roundings on the portable path and in WebAssembly. */
typedef float multiply_add_fn(float a, float b, float c);

/* ---- int8 inputs ---- */

/* PART neighbouring weights of a row. Each is scale * (code - centre) + minimum. A type has one
 * scale and minimum for a part, or one for each half of it. */
typedef struct plain_weights {
    uint8_t codes[PART];
    float scale[2], minimum[2];
} plain_weights;

/* The same columns of a token. Each stands for scale * value. */
typedef struct plain_inputs {
    int8_t values[PART];
    float scale;
} plain_inputs;

/* For finite inputs. In the kernels, any other makes the scale NaN, and so every output of that
 * token. */
static inline plain_inputs round_plainly(const float x[PART], multiply_add_fn *multiply_add) {
    float largest = 0;
    for (size_t i = 0; i < PART; i++) largest = fmaxf(largest, fabsf(x[i]));
    plain_inputs rounded = {.scale = largest * (1.0F / 127)};
    const float inverse = rounded.scale >= 0x1p-126F ? 1 / rounded.scale : 0;
    for (size_t i = 0; i < PART; i++)
        rounded.values[i] = (int8_t)(multiply_add(x[i], inverse, ROUNDER) - ROUNDER);
    return rounded;
}

/* The integer sums are exact, so a kernel may reach them in any way. It must keep to the float
 * operations, and to their order. */
static inline float plain_int8_output(const format *f, size_t parts, const plain_weights *w,
                                      const plain_inputs *x, multiply_add_fn *multiply_add) {
    float sum = 0;
    for (; parts > 0; parts--, w++, x++) {
        float scaled = 0;
        for (size_t s = 0; s < PART / f->scale_length; s++) {
            int dot = 0, inputs = 0;
            for (size_t i = s * f->scale_length; i < (s + 1) * f->scale_length; i++) {
                dot += (w->codes[i] - (int)f->centre) * x->values[i];
                inputs += x->values[i];
            }
            scaled = s ? multiply_add((float)dot, w->scale[s], scaled) : (float)dot * w->scale[s];
            if (f->has_minimum) sum = multiply_add(w->minimum[s], x->scale * (float)inputs, sum);
        }
        sum = multiply_add(scaled, x->scale, sum);
    }
    return sum;
}

/* ---- f32 and bf16 inputs ---- */

/* `w` has the weights' exact values. Each slice is one chain, which takes the odd column of each
 * two first, as x86's bf16 instruction does. */
static inline float plain_float_output(size_t depth, const float *w, const float *x,
                                       multiply_add_fn *multiply_add) {
    float sum = 0;
    for (size_t first = 0; first < depth; first += SLICE) {
        float chain = 0;
        for (size_t k = first; k < min_size(first + SLICE, depth); k += 2) {
            if (k + 1 < depth) chain = multiply_add(w[k + 1], x[k + 1], chain);
            chain = multiply_add(w[k], x[k], chain);
        }
        sum = first ? sum + chain : chain;
    }
    return sum;
}

/* ---- AMX ---- */

/* Both sides are rounded to bf16 already. Each part is a chain over its even columns and one over
 * its odd ones, as an Emerald Rapids was seen to add them. */
static inline float plain_amx_output(size_t depth, const float *w, const float *x) {
    float sum = 0;
    for (size_t first = 0; first < depth; first += PART) {
        float chains[2] = {0};
        for (size_t k = first; k < min_size(first + PART, depth); k++)
            chains[k % 2] = fmaf(w[k], x[k], chains[k % 2]);
        sum += chains[0] + chains[1];
    }
    return sum;
}

#endif
