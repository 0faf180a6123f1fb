#include "estimate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "guard.h"

estimate exactly(double value) { return (estimate){value, 0}; }

/* A sum may be reordered, as when a product is accumulated onto an old output, so its error goes
 * with the size of its terms rather than of its result. */
estimate plus(estimate a, estimate b) {
    const double rounding = square(ROUNDOFF) * 4 * (square(a.value) + square(b.value));
    return (estimate){a.value + b.value, a.variance + b.variance + rounding};
}

estimate multiply(estimate a, estimate b) {
    const double value = a.value * b.value;
    /* Errors in the factors are not independent of each other where both come from one input. */
    const double deviation = sqrt(a.variance) * fabs(b.value) + sqrt(b.variance) * fabs(a.value) +
                             SIGMAS * sqrt(a.variance * b.variance);
    return (estimate){value, square(deviation) + square(ROUNDOFF * value)};
}

table new_table(size_t rows, size_t columns) {
    return (table){rows, columns, temporary(rows * columns * sizeof(estimate))};
}

table table_of(const float *values, size_t rows, size_t columns, size_t stride) {
    const table result = new_table(rows, columns);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < columns; c++)
            result.at[r * columns + c].value = values[r * stride_or(stride, columns) + c];
    return result;
}

table row_of(table a, size_t row) { return (table){1, a.columns, a.at + row * a.columns}; }

table transposed(table a) {
    const table result = new_table(a.columns, a.rows);
    for (size_t r = 0; r < a.rows; r++)
        for (size_t c = 0; c < a.columns; c++) result.at[c * a.rows + r] = a.at[r * a.columns + c];
    return result;
}

/* Each of the n additions rounds a partial sum. For terms of random sign, in whatever order, its
 * square is about the sum of the terms' squares, or else the result's own square. */
estimate dot(const estimate *a, const estimate *b, size_t n) {
    double sum = 0, squares = 0, inherited = 0;
    for (size_t i = 0; i < n; i++) {
        const double term = a[i].value * b[i].value;
        sum += term;
        squares += square(term);
        inherited += a[i].variance * square(b[i].value) + b[i].variance * square(a[i].value);
    }
    return (estimate){sum, inherited + (double)(n + 4) * square(ROUNDOFF) * (squares + sum * sum)};
}

static void require_equal_widths(table a, table b) {
    if (a.columns == b.columns) return;
    fprintf(stderr, "the reference was given widths of %zu and %zu\n", a.columns, b.columns);
    exit(1);
}

table product(table a, table b) {
    require_equal_widths(a, b);
    const table result = new_table(a.rows, b.rows);
    for (size_t r = 0; r < a.rows; r++)
        for (size_t c = 0; c < b.rows; c++)
            result.at[r * b.rows + c] = dot(a.at + r * a.columns, b.at + c * b.columns, a.columns);
    return result;
}

table column_sums(table a) {
    const table ones = new_table(1, a.rows);
    for (size_t r = 0; r < a.rows; r++) ones.at[r].value = 1;
    return product(ones, transposed(a));
}

static table combined(estimate (*f)(estimate, estimate), table a, table b) {
    require_equal_widths(a, b);
    const table result = new_table(a.rows, a.columns);
    for (size_t i = 0; i < a.rows * a.columns; i++)
        result.at[i] = f(a.at[i], b.at[b.rows == 1 ? i % b.columns : i]);
    return result;
}

table sum_of(table a, table b) { return combined(plus, a, b); }

table multiplied(table a, table b) { return combined(multiply, a, b); }

table scaled(table a, double factor) {
    const table result = new_table(a.rows, a.columns);
    for (size_t i = 0; i < a.rows * a.columns; i++)
        result.at[i] = multiply(a.at[i], exactly(factor));
    return result;
}

table rounded_to_int8(table a) {
    const table result = scaled(a, 1);
    for (size_t first = 0; first < a.rows * a.columns; first += 32) {
        double largest = 0;
        for (size_t i = first; i < first + 32; i++) largest = fmax(largest, fabs(a.at[i].value));
        for (size_t i = first; i < first + 32; i++)
            result.at[i].variance += square(largest / 127) / 12;
    }
    return result;
}

table rounded_going_back(table a) {
    const table result = scaled(a, 1);
    for (estimate *row = result.at; row < result.at + a.rows * a.columns; row += a.columns)
        for (size_t first = 0; first < a.columns; first += 32) {
            const size_t end = first + 32 < a.columns ? first + 32 : a.columns;
            double largest = 0;
            for (size_t i = first; i < end; i++) largest = fmax(largest, fabs(row[i].value));
            for (size_t i = first; i < end; i++) row[i].variance += square(2 * largest / 127) / 12;
        }
    return result;
}

table rounded_to_bf16(table a) {
    const table result = scaled(a, 1);
    for (size_t i = 0; i < a.rows * a.columns; i++)
        result.at[i].variance += square(a.at[i].value * 0x1p-7) / 12;
    return result;
}
