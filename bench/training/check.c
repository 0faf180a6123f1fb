/* Checks a step's output and gradients against the tests' reference. That takes 16 bytes for each
 * weight, so it is given a few hidden units at a time: the layer is the sum of such parts. */
#include "training/step.h"

#include "reference.h"
#include "support.h"
#include "support/temporary.h"
#include "training/tables.h"

#include <math.h>
#include <stdlib.h>

enum { PART_UNITS = 16 };

/* Hidden units, evenly spaced. */
struct part {
    size_t first, count, spacing;
};

/* Those units' share of the step's weights, or of their gradients. */
static reference_layer layer_of_part(const struct step *step, float *parameters, struct part part) {
    struct matrices all = step_matrices(step, parameters);
    size_t d_model = step->config.d_model, start = part.first * d_model;
    size_t stride = part.spacing * d_model;
    reference_layer layer = {.config = step->config,
                             .up.weight = table_of(all.up + start, part.count, d_model, stride),
                             .down.weight = new_table(d_model, part.count)};
    if (all.gate) layer.gate.weight = table_of(all.gate + start, part.count, d_model, stride);
    for (size_t row = 0; row < d_model; row++)
        for (size_t i = 0; i < part.count; i++)
            layer.down.weight.at[row * part.count + i].value =
                all.down[row * step->config.d_hidden + part.first + i * part.spacing];
    return layer;
}

static table distinct_rows(const struct step *step, const float *rows) {
    return table_of(rows, DISTINCT_TOKENS, step->config.d_model, 0);
}

/* y and then dx, for the distinct tokens. */
static double *expected_rows(const struct step *step) {
    const struct problem *problem = step->problem;
    size_t n = DISTINCT_TOKENS * problem->d_model, d_hidden = step->config.d_hidden;
    double *sums = allocate(2 * n, sizeof *sums);
    for (size_t first = 0; first < d_hidden; first += PART_UNITS) {
        struct part part = {first, smaller(PART_UNITS, d_hidden - first), 1};
        reference_layer layer = layer_of_part(step, problem->weights, part);
        layer.gate.frozen = layer.up.frozen = layer.down.frozen = true;
        forward_pass pass = reference_forward(&layer, distinct_rows(step, problem->x));
        table dx = reference_backward(&layer, &pass, distinct_rows(step, problem->dy)).dx;
        add_table(pass.y, sums, problem->d_model);
        add_table(dx, sums + n, problem->d_model);
        release_temporaries();
    }
    return sums;
}

static double table_error(table actual, table expected) {
    double wrong = 0, size = 0;
    for (size_t i = 0; i < expected.rows * expected.columns; i++) {
        wrong += square(actual.at[i].value - expected.at[i].value);
        size += square(expected.at[i].value);
    }
    return wrong == 0 ? 0 : sqrt(wrong / size);
}

/* Of one part, whose units are spread over the layer. */
static double weight_gradients_error(const struct step *step) {
    const struct problem *problem = step->problem;
    size_t d_hidden = step->config.d_hidden, count = smaller(PART_UNITS, d_hidden);
    size_t spacing = d_hidden / count;
    struct part part = {d_hidden - 1 - (count - 1) * spacing, count, spacing};
    table dy = weighed_tokens(problem->dy, step->batch.tokens, problem->d_model);
    reference_layer layer = layer_of_part(step, problem->weights, part);
    forward_pass pass = reference_forward(&layer, distinct_rows(step, problem->x));
    backward_pass expected = reference_backward(&layer, &pass, dy);
    reference_layer actual = layer_of_part(step, problem->grads, part);
    double error = larger_error(table_error(actual.up.weight, expected.up.weight),
                                table_error(actual.down.weight, expected.down.weight));
    if (actual.gate.weight.at)
        error = larger_error(error, table_error(actual.gate.weight, expected.gate.weight));
    release_temporaries();
    return error;
}

static void spoil(size_t n, float *values) {
    for (size_t i = 0; i < n; i++) values[i] = NAN;
}

double step_error(struct step *step) {
    struct problem *problem = step->problem;
    double **expected = &problem->expected[step->recipe.gelu];
    if (!*expected) *expected = expected_rows(step);
    size_t n = step->batch.tokens * problem->d_model, period = DISTINCT_TOKENS * problem->d_model;
    spoil(n, problem->y);
    spoil(n, problem->dx);
    if (step->recipe.backward) spoil(problem->parameters, problem->grads);
    problem->turn = 0;
    run_step(step);

    double error = relative_error(n, problem->y, *expected, period);
    if (!step->recipe.backward) return error;
    error = larger_error(error, relative_error(n, problem->dx, *expected + period, period));
    return larger_error(error, weight_gradients_error(step));
}
