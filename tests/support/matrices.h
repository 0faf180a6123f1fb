/* Random weight matrices of every type, in read-only guarded memory. A test that asks for a type
 * that the build has dropped ends there, as skipped. */
#ifndef TESTS_MATRICES_H
#define TESTS_MATRICES_H

#include "check.h"
#include "reference.h"

typedef struct matrix_style {
    bool bias;
    bool transposed;   /* where the type allows it */
    bool bf16_values;  /* which lets packing compress f32 and f16 */
    size_t padding;    /* elements between rows, between scales' rows, and between biases */
    size_t group_size; /* for grouped int8; 0 is 32 */
} matrix_style;

/* Scaled so that inputs in [-1, 1] give outputs of about 1. Quantised values are random bits. */
swiglu_matrix random_matrix(swiglu_type type, size_t rows, size_t columns, matrix_style style);

size_t row_bytes(swiglu_type type, size_t columns);
size_t element_alignment(swiglu_type type);

/* The least multiple of the type's block length that is not below `columns`. */
size_t whole_blocks(swiglu_type type, size_t columns);

projection decoded(const swiglu_matrix *matrix, size_t rows, size_t columns, bool rounds);

/* Adds the errors of whichever arithmetic mixed precision may choose on this CPU, in both ways. */
void allow_mixed_products(projection *p, swiglu_type type);

/* Makes every later access to the matrix's arrays fault. */
void discard_matrix(const swiglu_matrix *matrix);

/* The row of a fused matrix that holds that row of gate or up. */
size_t fused_row(swiglu_layout layout, size_t rows, size_t row, bool up);

#endif
