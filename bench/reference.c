#include "reference.h"

#include "support.h"

#include <math.h>
#include <stdlib.h>

/* Several sums side by side, or the wait for each addition would be most of the set-up time. */
static double dot(size_t n, const float *weights, const double *x) {
    enum { LANES = 8 };
    double lanes[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += weights[i + lane] * x[i + lane];
    for (; i < n; i++) sum += weights[i] * x[i];
    for (size_t lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

swiglu_matrix matrix_from_row(const swiglu_matrix *matrix, size_t row, size_t columns) {
    swiglu_matrix view = *matrix;
    if (!view.row_stride_bytes)
        require(swiglu_row_bytes(view.type, columns, &view.row_stride_bytes));
    view.data = (const char *)view.data + row * view.row_stride_bytes;
    if (view.scales)
        view.scales += row * (view.scales_stride ? view.scales_stride : columns / view.group_size);
    view.bias = NULL;
    view.bias_stride = 0;
    return view;
}

/* A new [tokens, rows] of matrix x + bias. */
static double *reference_product(const swiglu_matrix *matrix, size_t rows, size_t columns,
                                 size_t tokens, const double *x) {
    if (matrix->transposed) die("the reference takes only [out, in] matrices");
    double *y = allocate(tokens * rows, sizeof *y);
    float *weights = allocate(columns, sizeof *weights);
    size_t bias_stride = matrix->bias_stride ? matrix->bias_stride : 1;
    for (size_t row = 0; row < rows; row++) {
        swiglu_matrix view = matrix_from_row(matrix, row, columns);
        require(swiglu_decode(&view, 1, columns, weights));
        double bias = matrix->bias ? matrix->bias[row * bias_stride] : 0;
        for (size_t t = 0; t < tokens; t++)
            y[t * rows + row] = bias + dot(columns, weights, x + t * columns);
    }
    free(weights);
    return y;
}

static double *widened(size_t n, const float *values) {
    double *wide = allocate(n, sizeof *wide);
    for (size_t i = 0; i < n; i++) wide[i] = values[i];
    return wide;
}

void reference_output(const swiglu_config *config, const swiglu_layer_desc *desc, size_t tokens,
                      const float *x, double *y) {
    size_t d_model = config->d_model, d_hidden = config->d_hidden;
    double *input = widened(tokens * d_model, x);
    double *hidden = reference_product(&desc->up, d_hidden, d_model, tokens, input);
    double *gate = config->form == SWIGLU_PLAIN
                       ? NULL
                       : reference_product(&desc->gate, d_hidden, d_model, tokens, input);
    for (size_t i = 0; i < tokens * d_hidden; i++)
        hidden[i] = gate ? reference_hidden(&config->activation, gate[i], hidden[i])
                         : reference_activation(&config->activation, hidden[i]);
    double *output = reference_product(&desc->down, d_model, d_hidden, tokens, hidden);
    for (size_t i = 0; i < tokens * d_model; i++) y[i] = output[i];
    free(output);
    free(gate);
    free(hidden);
    free(input);
}

double relative_error(size_t n, const float *actual, const double *expected, size_t period) {
    double wrong = 0, size = 0;
    for (size_t start = 0; start < n; start += period) {
        for (size_t i = 0; i < smaller(period, n - start); i++) {
            double difference = actual[start + i] - expected[i];
            wrong += difference * difference;
            size += expected[i] * expected[i];
        }
    }
    return wrong == 0 ? 0 : sqrt(wrong / size);
}

double larger_error(double a, double b) { return isnan(a) || a > b ? a : b; }
