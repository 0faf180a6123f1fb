/* How a product computes. An arithmetic owns the form of its inputs, and says what becomes of the
 * weights and which kernels serve; the rest of the library knows no more of it than this. */
#ifndef SWIGLU_GEMM_ARITHMETIC_H
#define SWIGLU_GEMM_ARITHMETIC_H

#include "targets/dispatch.h"

typedef struct arithmetic {
    const char *name;
    kernel_family family;
    bool widens_codes;  /* quantised weights become floats, and are not multiplied as codes */
    bool adds_to_zeros; /* the kernels only add, so the sums are cleared first */

    /* Inputs lie as [runs][tokens][run_columns], and are stored `unit_columns` or more at once. */
    size_t run_columns, unit_columns;
    size_t (*part_bytes)(const format *weights); /* of one token's PART inputs */
    /* Optional: whether weights of two types can read the same inputs. Without it, all can. */
    bool (*share_inputs)(const format *a, const format *b);
    /* Rounds rows within one run, and stores them at rows->to. It ignores rows->to_stride. */
    void (*put)(const format *weights, const row_copy *rows);
} arithmetic;

extern const arithmetic swiglu_f32_arithmetic;

static inline bool rounds_inputs(const arithmetic *a) { return a != &swiglu_f32_arithmetic; }

/* The one that rounds a matrix's inputs to 8 bits if it is quantised, and to bf16 if that is its
 * type. It has the same bits on every CPU. */
const arithmetic *swiglu_rounding_arithmetic(const format *weights);

#endif
