/* Checks a step's output and gradients against double precision. */
#include "training/step.h"

#include "reference.h"
#include "support.h"
#include "synthetic.h"

#include <math.h>
#include <stdlib.h>

enum { CHECKED_ROWS = 16 }; /* of each weight gradient */

/* For the distinct tokens. It is one allocation, with the arrays at its end. */
struct expectation {
    double *y, *dx;               /* [tokens, d_model] */
    double *hidden, *dgate, *dup; /* [tokens, d_hidden] */
    double storage[];
};

static double *product(const float *weights, size_t rows, size_t columns, const double *x) {
    return reference_product(&(swiglu_matrix){.data = weights}, rows, columns, DISTINCT_TOKENS, x);
}

/* dx += dy weights */
static void add_input_gradient(const float *weights, size_t rows, size_t columns, const double *dy,
                               double *dx) {
    for (size_t row = 0; row < rows; row++)
        for (size_t t = 0; t < DISTINCT_TOKENS; t++)
            for (size_t i = 0; i < columns; i++)
                dx[t * columns + i] += dy[t * rows + row] * weights[row * columns + i];
}

static void expect_hidden(const struct step *step, struct matrices weights,
                          struct expectation *expected) {
    const swiglu_activation *activation = &step->config.activation;
    size_t d_model = step->config.d_model, d_hidden = step->config.d_hidden;
    double *x = widened(DISTINCT_TOKENS * d_model, step->problem->x);
    double *dy = widened(DISTINCT_TOKENS * d_model, step->problem->dy);
    double *gate = weights.gate ? product(weights.gate, d_hidden, d_model, x) : NULL;
    double *up = product(weights.up, d_hidden, d_model, x);
    double *dhidden = allocate(DISTINCT_TOKENS * d_hidden, sizeof *dhidden);
    add_input_gradient(weights.down, d_model, d_hidden, dy, dhidden);
    for (size_t i = 0; i < DISTINCT_TOKENS * d_hidden; i++) {
        double argument = gate ? gate[i] : up[i];
        double value = reference_hidden(activation, argument, 1);
        double slope = reference_slope(activation, argument);
        expected->hidden[i] = gate ? value * up[i] : value;
        expected->dgate[i] = dhidden[i] * slope * up[i];
        expected->dup[i] = dhidden[i] * (gate ? value : slope);
    }
    double *arrays[] = {x, dy, gate, up, dhidden};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}

static struct expectation *expect(const struct step *step) {
    size_t d_model = step->config.d_model, d_hidden = step->config.d_hidden;
    size_t narrow = DISTINCT_TOKENS * d_model, wide = DISTINCT_TOKENS * d_hidden;
    struct expectation *expected =
        allocate(1, sizeof *expected + (2 * narrow + 3 * wide) * sizeof(double));
    expected->y = expected->storage;
    expected->dx = expected->y + narrow;
    expected->hidden = expected->dx + narrow;
    expected->dgate = expected->hidden + wide;
    expected->dup = expected->dgate + wide;

    struct matrices weights = step_matrices(step, step->problem->weights);
    expect_hidden(step, weights, expected);
    double *y = product(weights.down, d_model, d_hidden, expected->hidden);
    for (size_t i = 0; i < narrow; i++) expected->y[i] = y[i];
    free(y);
    add_input_gradient(weights.up, d_hidden, d_model, expected->dup, expected->dx);
    if (weights.gate)
        add_input_gradient(weights.gate, d_hidden, d_model, expected->dgate, expected->dx);
    return expected;
}

static size_t checked_row(size_t i, size_t rows) { return i * (rows - 1) / (CHECKED_ROWS - 1); }

/* Of a matrix's gradient, dy^T x, in which each distinct token counts as often as it occurs. */
static double gradient_error(const float *actual, size_t rows, size_t columns, size_t tokens,
                             const double *dy, const double *x) {
    float *sample = allocate(CHECKED_ROWS * columns, sizeof *sample);
    double *expected = allocate(CHECKED_ROWS * columns, sizeof *expected);
    for (size_t i = 0; i < CHECKED_ROWS * columns; i++) {
        size_t row = checked_row(i / columns, rows), column = i % columns;
        sample[i] = actual[row * columns + column];
        for (size_t t = 0; t < DISTINCT_TOKENS; t++) {
            size_t occurrences = (tokens + DISTINCT_TOKENS - 1 - t) / DISTINCT_TOKENS;
            expected[i] += (double)occurrences * dy[t * rows + row] * x[t * columns + column];
        }
    }
    double error = relative_error(CHECKED_ROWS * columns, sample, expected, CHECKED_ROWS * columns);
    free(expected);
    free(sample);
    return error;
}

/* fmax would hide a NaN. */
static double worse(double a, double b) { return isnan(a) || a > b ? a : b; }

static double weight_gradients_error(const struct step *step, const struct expectation *expected) {
    size_t d_model = step->config.d_model, d_hidden = step->config.d_hidden;
    size_t tokens = step->batch.tokens;
    struct matrices grads = step_matrices(step, step->problem->grads);
    double *x = widened(DISTINCT_TOKENS * d_model, step->problem->x);
    double *dy = widened(DISTINCT_TOKENS * d_model, step->problem->dy);
    double error =
        worse(gradient_error(grads.down, d_model, d_hidden, tokens, dy, expected->hidden),
              gradient_error(grads.up, d_hidden, d_model, tokens, expected->dup, x));
    if (grads.gate)
        error =
            worse(error, gradient_error(grads.gate, d_hidden, d_model, tokens, expected->dgate, x));
    free(dy);
    free(x);
    return error;
}

static void spoil(size_t n, float *values) {
    for (size_t i = 0; i < n; i++) values[i] = NAN;
}

double step_error(struct step *step) {
    struct problem *problem = step->problem;
    struct expectation **expected = &problem->expected[step->recipe.gelu];
    if (!*expected) *expected = expect(step);
    size_t n = step->batch.tokens * problem->d_model, period = DISTINCT_TOKENS * problem->d_model;
    spoil(n, problem->y);
    spoil(n, problem->dx);
    if (step->recipe.backward) spoil(problem->parameters, problem->grads);
    problem->turn = 0;
    run_step(step);

    double error = relative_error(n, problem->y, (*expected)->y, period);
    if (!step->recipe.backward) return error;
    error = worse(error, relative_error(n, problem->dx, (*expected)->dx, period));
    return worse(error, weight_gradients_error(step, *expected));
}
