#include "training/adapted.h"

#include "reference.h"
#include "support.h"
#include "support/temporary.h"
#include "synthetic.h"
#include "training/tables.h"

#include <math.h>
#include <stdlib.h>

static const float adapter_scale = 2;

float *new_adapter_parameters(const swiglu_config *config, size_t copies) {
    size_t floats = MATRICES * floats_of_adapter(config);
    float *parameters = allocate_resident(copies * floats, sizeof(float));
    /* Large enough that a wrong adapter would show beside rounded activations. */
    fill_random(floats, parameters, 0.3f / powf((float)config->d_hidden, 0.25f), 6);
    replicate(parameters, floats * sizeof(float), copies);
    return parameters;
}

struct adapted_model new_adapted_model(const struct options *options, const swiglu_config *config,
                                       swiglu_type type, size_t most_tokens) {
    struct workload workload = synthetic_workload(options, config, type, 1, 0);
    return (struct adapted_model){.workload = workload,
                                  .parameters = new_adapter_parameters(config, workload.copies),
                                  .x = synthetic_tokens(most_tokens, config->d_model, 4),
                                  .dy = synthetic_tokens(most_tokens, config->d_model, 5)};
}

void free_adapted_model(const struct adapted_model *model) {
    free(model->parameters);
    free(model->x);
    free(model->dy);
    free_workload(&model->workload);
}

swiglu_adapter_grads arrays_at(const struct workload *workload, float *all, int matrix) {
    float *a = all + (size_t)matrix * floats_of_adapter(&workload->config);
    return (swiglu_adapter_grads){a, a + RANK * workload->stacks[matrix].columns};
}

static swiglu_adapter adapter_at(const struct workload *workload, float *all, int matrix) {
    swiglu_adapter_grads own = arrays_at(workload, all, matrix);
    return (swiglu_adapter){.a = own.a, .b = own.b, .rank = RANK, .scale = adapter_scale};
}

swiglu_adapters adapters_in(const struct workload *workload, float *all) {
    return (swiglu_adapters){.gate = adapter_at(workload, all, GATE),
                             .up = adapter_at(workload, all, UP),
                             .down = adapter_at(workload, all, DOWN)};
}

swiglu_adapters adapters_of_copy(const struct adapted_model *model, size_t copy) {
    size_t skipped = copy * MATRICES * floats_of_adapter(&model->workload.config);
    return adapters_in(&model->workload, model->parameters + skipped);
}

swiglu_batch new_adapted_batch(const struct adapted_model *model, size_t tokens, bool saves) {
    const swiglu_config *config = &model->workload.config;
    swiglu_batch batch = {.tokens = tokens,
                          .x = model->x,
                          .y = allocate_resident(tokens * config->d_model, sizeof(float)),
                          .threads = model->workload.threads};
    if (saves) {
        require(swiglu_saved_bytes(config, tokens, &batch.saved_bytes));
        batch.saved = allocate_resident(batch.saved_bytes, 1);
    }
    return batch;
}

swiglu_layer_grads new_adapted_grads(const struct adapted_model *model, size_t tokens) {
    const struct workload *workload = &model->workload;
    float *all = allocate_resident(MATRICES * floats_of_adapter(&workload->config), sizeof(float));
    return (swiglu_layer_grads){
        .dy = model->dy,
        .dx = allocate_resident(tokens * workload->config.d_model, sizeof(float)),
        .gate = arrays_at(workload, all, GATE),
        .up = arrays_at(workload, all, UP),
        .down = arrays_at(workload, all, DOWN)};
}

void free_adapted_arrays(const swiglu_batch *batch, const swiglu_layer_grads *grads) {
    free(batch->y);
    free(batch->saved);
    free(batch->workspace);
    free(grads->dx);
    free(grads->gate.a);
}

/* The rows and columns of one matrix that some hidden units have. */
struct piece {
    size_t row, rows, column, columns;
};

static projection projection_of_piece(const struct adapted_model *model, int matrix,
                                      struct piece piece) {
    const struct matrix_stack *w = &model->workload.stacks[matrix];
    swiglu_matrix view = matrix_from_row(&w->first, piece.row, w->columns);
    swiglu_type_info type = swiglu_describe_type(view.type);
    view.data = (const char *)view.data + piece.column / type.block_length * type.block_bytes;
    if (view.scales) {
        view.scales += piece.column / view.group_size;
        view.scales_stride = w->columns / view.group_size;
    }
    float *values = temporary(piece.rows * piece.columns * sizeof *values);
    require(swiglu_decode(&view, piece.rows, piece.columns, values));
    swiglu_adapter adapter = adapter_at(&model->workload, model->parameters, matrix);
    return (projection){.weight = table_of(values, piece.rows, piece.columns, 0),
                        .a = table_of(adapter.a + piece.column, RANK, piece.columns, w->columns),
                        .b = table_of(adapter.b + piece.row * RANK, piece.rows, RANK, 0),
                        .adapter_scale = adapter.scale,
                        .frozen = true};
}

/* Adds the share of some hidden units to y, dx and the gradients. */
static void expect_part(const struct adapted_model *model, size_t first, size_t units,
                        size_t tokens, const struct expectation *e) {
    const swiglu_config *config = &model->workload.config;
    size_t d_model = config->d_model;
    struct piece pieces[MATRICES] = {
        {first, units, 0, d_model}, {first, units, 0, d_model}, {0, d_model, first, units}};
    reference_layer layer = {*config, projection_of_piece(model, GATE, pieces[GATE]),
                             projection_of_piece(model, UP, pieces[UP]),
                             projection_of_piece(model, DOWN, pieces[DOWN])};
    forward_pass pass = reference_forward(&layer, table_of(model->x, DISTINCT_TOKENS, d_model, 0));
    backward_pass back =
        reference_backward(&layer, &pass, weighed_tokens(model->dy, tokens, d_model));
    add_table(pass.y, e->y, d_model);
    add_table(back.dx, e->dx, d_model);
    projection found[MATRICES] = {back.gate, back.up, back.down};
    for (int i = 0; i < MATRICES; i++) {
        size_t columns = model->workload.stacks[i].columns;
        double *a = e->gradients + (size_t)i * floats_of_adapter(config), *b = a + RANK * columns;
        add_table(found[i].a, a + pieces[i].column, columns);
        add_table(found[i].b, b + pieces[i].row * RANK, RANK);
    }
    release_temporaries();
}

/* The layer is the sum of its parts, and the tests' reference has room for one at a time. */
struct expectation expectation_of(const struct adapted_model *model, size_t tokens) {
    enum { PART_UNITS = 256 }; /* whole blocks of any type */
    const swiglu_config *config = &model->workload.config;
    size_t narrow = DISTINCT_TOKENS * config->d_model;
    struct expectation e = {.plain_y = allocate(narrow, sizeof(double)),
                            .y = allocate(narrow, sizeof(double)),
                            .dx = allocate(narrow, sizeof(double)),
                            .gradients =
                                allocate(MATRICES * floats_of_adapter(config), sizeof(double))};
    swiglu_layer_desc desc = workload_layer(&model->workload, 0);
    reference_output(config, &desc, DISTINCT_TOKENS, model->x, e.plain_y);
    for (size_t first = 0; first < config->d_hidden; first += PART_UNITS)
        expect_part(model, first, smaller(PART_UNITS, config->d_hidden - first), tokens, &e);
    for (size_t i = 0; i < smaller(narrow, tokens * config->d_model); i++)
        e.dx[i] /= (double)occurrences(i / config->d_model, tokens);
    return e;
}

void free_expectation(const struct expectation *e) {
    free(e->plain_y);
    free(e->y);
    free(e->dx);
    free(e->gradients);
}

double error_of_gradients(const struct adapted_model *model, const swiglu_layer_grads *grads,
                          size_t tokens, const struct expectation *e) {
    const struct workload *workload = &model->workload;
    size_t d_model = workload->config.d_model;
    double error = relative_error(tokens * d_model, grads->dx, e->dx, DISTINCT_TOKENS * d_model);
    for (int i = 0; i < MATRICES; i++) {
        const struct matrix_stack *w = &workload->stacks[i];
        swiglu_adapter_grads d = arrays_at(workload, grads->gate.a, i);
        const double *expected = e->gradients + (d.a - grads->gate.a);
        size_t in_a = RANK * w->columns, in_b = w->rows * RANK;
        error = larger_error(error, relative_error(in_a, d.a, expected, in_a));
        error = larger_error(error, relative_error(in_b, d.b, expected + in_a, in_b));
    }
    return error;
}
