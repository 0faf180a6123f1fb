/* A type's form: what shapes the loops of an int8 product, once the type is decoded.
 *
 * A dot instruction multiplies a quad of codes by a quad of inputs in every lane. With VNNI or
 * Arm's dot product, it adds them to a 32-bit sum. Elsewhere (DOT_IN_16_BITS) it adds two products
 * to each of a lane's two shorts, which can hold only a few quads. The quads that are added up
 * before the shorts are widened are a segment. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_FORM_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_FORM_H

#include "kernels/decoders/strip.h"

typedef struct int8_form {
    unsigned scales; /* in a part: 1, or 2 if each half has its own */
    bool has_minimum;
    unsigned segment_quads; /* a segment never crosses from one scale to the next */
    bool is_wide;           /* the shorts cannot hold even two quads of whole codes */
    bool scales_inputs;     /* the two scales are the inputs', and the weights have one */
} int8_form;

/* A product is at most 127 * reach once the centring is in, and a short takes two from each quad.
 * So 8 quads hold a reach of 16, 4 hold 32, and 2 hold 64. */
INLINE int8_form form_of(const format *f) {
    const unsigned scales = f->scale_length == PART ? 1 : 2;
    const unsigned reach = DOT_IN_16_BITS ? f->reach : 0;
    if (reach > NARROW_REACH)
        return (int8_form){.scales = 1, .segment_quads = QUADS, .is_wide = true};
    const unsigned fitting = reach <= 16 ? 8 : reach <= 32 ? 4 : 2;
    return (int8_form){.scales = scales,
                       .has_minimum = f->has_minimum,
                       .segment_quads = (unsigned)min_size(fitting, QUADS / scales)};
}

INLINE bool same_form(int8_form a, int8_form b) {
    return a.scales == b.scales && a.has_minimum == b.has_minimum &&
           a.segment_quads == b.segment_quads && a.is_wide == b.is_wide;
}

/* Every form that form_of can give, whether or not a type has it: its fields, in order. */
/* clang-format off */
#define ALL_FORMS(X)                                                                               \
    X(1, 0, 8, 0) X(1, 0, 4, 0) X(1, 0, 2, 0) X(2, 0, 4, 0) X(2, 0, 2, 0)                          \
    X(1, 1, 8, 0) X(1, 1, 4, 0) X(1, 1, 2, 0) X(2, 1, 4, 0) X(2, 1, 2, 0) X(1, 0, 8, 1)
/* clang-format on */

#endif
