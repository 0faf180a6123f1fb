/* How a product computes. An arithmetic owns the form of its inputs, and says what becomes of the
 * weights and which kernels serve; the rest of the library knows no more of it than this. */
#ifndef SWIGLU_GEMM_ARITHMETIC_H
#define SWIGLU_GEMM_ARITHMETIC_H

#include "targets/dispatch.h"

typedef struct arithmetic {
    const char *name;
    kernel_family family;
    bool widens_codes;     /* quantised weights become floats, and are not multiplied as codes */
    bool adds_to_zeros;    /* the kernels only add, so the sums are cleared first */
    bool needs_dense_sums; /* their stride is PANEL, and they are aligned to a cache line */
    size_t tokens_per_widening; /* optional: so many pay for widening the weights once more */

    const struct arithmetic *going_back; /* optional: what multiplies by the transpose instead */

    /* Inputs lie as [runs][tokens][run_columns], and are stored `unit_columns` or more at once. */
    size_t run_columns, unit_columns;
    size_t spare_tokens; /* the kernels may read so many past the last run's end */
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

/* What a matrix may use in a short batch, and in a long one. */
typedef struct arithmetic_options {
    const arithmetic *few, *many;
} arithmetic_options;

/* Under mixed precision, for a matrix that was `described` with that arithmetic. */
arithmetic_options swiglu_mixed_options(const format *weights, const arithmetic *described);

/* The one for an input of so many tokens. This is the call that may ask the OS for AMX. */
const arithmetic *swiglu_choose_arithmetic(arithmetic_options options, size_t tokens);

#endif
