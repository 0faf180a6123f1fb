/* Naive matrix arithmetic in double. Each value carries the variance of the error that f32
 * arithmetic would have made in reaching it, so that every output gets its own tolerance. */
#ifndef TESTS_ESTIMATE_H
#define TESTS_ESTIMATE_H

#include <stddef.h>

#define ROUNDOFF 0x1p-24 /* the largest relative error of one f32 operation */
#define SIGMAS 6.0       /* the tolerance, in standard deviations */

typedef struct estimate {
    double value, variance;
} estimate;

/* Dense, and in temporary() memory. */
typedef struct table {
    size_t rows, columns;
    estimate *at;
} table;

static inline double square(double x) { return x * x; }

estimate exactly(double value);
estimate plus(estimate a, estimate b);
estimate multiply(estimate a, estimate b);
estimate dot(const estimate *a, const estimate *b, size_t n);

table new_table(size_t rows, size_t columns); /* of zeros */
table table_of(const float *values, size_t rows, size_t columns, size_t stride);
table row_of(table a, size_t row); /* a view */
table transposed(table a);
table product(table a, table b); /* a times the transpose of b */
table column_sums(table a);
table scaled(table a, double factor);

/* Element by element. b may be one row, which then serves each of a's. */
table sum_of(table a, table b);
table multiplied(table a, table b);

/* Adds the error of rounding each 32 values of a row to 8 bits. */
table rounded_to_int8(table a);

/* The same with steps of twice the size, and for rows of any length. Backward's steps may grow by
 * that much, so that its sums fit 16 bits. */
table rounded_going_back(table a);

/* Adds the error of rounding each value to 8 significant bits. */
table rounded_to_bf16(table a);

#endif
