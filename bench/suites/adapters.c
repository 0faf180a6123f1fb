/* LoRA adapters on a packed layer: what they add to a run, and a step of fine-tuning. */
#include "suites/suites.h"

#include "contenders/workload.h"
#include "reference.h"
#include "rows.h"
#include "support.h"
#include "support/temporary.h"
#include "synthetic.h"
#include "training/tables.h"

#include <math.h>
#include <stdlib.h>

enum { RANK = 16, STEP_TOKENS = 512 };

static const float adapter_scale = 2;
static const double tolerance_if_rounded = 6e-2;

/* The copies of a layer, each with adapters of its own, so that both come from memory. */
struct model {
    const struct workload *workload;
    const char *name;
    double tolerance;
    swiglu_layer **layers;
    size_t layer_bytes;
    float *parameters; /* for each copy: A and B of gate, of up and of down */
    size_t next;
    const float *x, *dy;
};

/* The first copy's results for DISTINCT_TOKENS tokens, in double. */
struct expectation {
    double *plain_y, *y, *dx;
    double *gradients; /* of the longest batch, laid out as the parameters are */
};

static size_t floats_of_adapter(const swiglu_config *config) {
    return RANK * (config->d_model + config->d_hidden);
}

/* Serves the adapters and their gradients alike. */
static swiglu_adapter_grads arrays_at(const struct workload *workload, float *all, int matrix) {
    float *a = all + (size_t)matrix * floats_of_adapter(&workload->config);
    return (swiglu_adapter_grads){a, a + RANK * workload->stacks[matrix].columns};
}

static swiglu_adapter adapter_at(const struct model *model, size_t copy, int matrix) {
    size_t skipped = copy * MATRICES * floats_of_adapter(&model->workload->config);
    swiglu_adapter_grads own = arrays_at(model->workload, model->parameters + skipped, matrix);
    return (swiglu_adapter){own.a, own.b, RANK, adapter_scale};
}

/* The rows and columns of one matrix that some hidden units have. */
struct piece {
    size_t row, rows, column, columns;
};

static projection projection_of_piece(const struct model *model, int matrix, struct piece piece) {
    const struct matrix_stack *w = &model->workload->stacks[matrix];
    swiglu_matrix view = matrix_from_row(&w->first, piece.row, w->columns);
    swiglu_type_info type = swiglu_describe_type(view.type);
    view.data = (const char *)view.data + piece.column / type.block_length * type.block_bytes;
    if (view.scales) {
        view.scales += piece.column / view.group_size;
        view.scales_stride = w->columns / view.group_size;
    }
    float *values = temporary(piece.rows * piece.columns * sizeof *values);
    require(swiglu_decode(&view, piece.rows, piece.columns, values));
    swiglu_adapter adapter = adapter_at(model, 0, matrix);
    return (projection){.weight = table_of(values, piece.rows, piece.columns, 0),
                        .a = table_of(adapter.a + piece.column, RANK, piece.columns, w->columns),
                        .b = table_of(adapter.b + piece.row * RANK, piece.rows, RANK, 0),
                        .adapter_scale = adapter.scale,
                        .frozen = true};
}

/* Adds the share of some hidden units to y, dx and the gradients. */
static void expect_part(const struct model *model, size_t first, size_t units, size_t tokens,
                        const struct expectation *e) {
    const swiglu_config *config = &model->workload->config;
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
        size_t columns = model->workload->stacks[i].columns;
        double *a = e->gradients + (size_t)i * floats_of_adapter(config), *b = a + RANK * columns;
        add_table(found[i].a, a + pieces[i].column, columns);
        add_table(found[i].b, b + pieces[i].row * RANK, RANK);
    }
    release_temporaries();
}

/* The layer is the sum of its parts, and the tests' reference has room for one at a time. */
static struct expectation expectation_of(const struct model *model, size_t tokens) {
    enum { PART_UNITS = 256 }; /* whole blocks of any type */
    const swiglu_config *config = &model->workload->config;
    size_t narrow = DISTINCT_TOKENS * config->d_model;
    struct expectation e = {.plain_y = allocate(narrow, sizeof(double)),
                            .y = allocate(narrow, sizeof(double)),
                            .dx = allocate(narrow, sizeof(double)),
                            .gradients =
                                allocate(MATRICES * floats_of_adapter(config), sizeof(double))};
    swiglu_layer_desc desc = workload_layer(model->workload, 0);
    reference_output(config, &desc, DISTINCT_TOKENS, model->x, e.plain_y);
    for (size_t first = 0; first < config->d_hidden; first += PART_UNITS)
        expect_part(model, first, smaller(PART_UNITS, config->d_hidden - first), tokens, &e);
    for (size_t i = 0; i < smaller(narrow, tokens * config->d_model); i++)
        e.dx[i] /= (double)occurrences(i / config->d_model, tokens);
    return e;
}

static void free_expectation(const struct expectation *e) {
    free(e->plain_y);
    free(e->y);
    free(e->dx);
    free(e->gradients);
}

typedef enum task { PLAIN_RUN, ADAPTED_RUN, SAVING_STEP, RECOMPUTING_STEP } task;

struct runner {
    struct model *model;
    task task;
    swiglu_adapters adapters;
    swiglu_batch batch;
    swiglu_layer_grads grads;
};

static void run_task(void *arg) {
    struct runner *r = arg;
    size_t copy = r->model->next++ % r->model->workload->copies;
    r->adapters =
        (swiglu_adapters){adapter_at(r->model, copy, GATE), adapter_at(r->model, copy, UP),
                          adapter_at(r->model, copy, DOWN)};
    require(swiglu_layer_run(r->model->layers[copy], &r->batch));
    if (r->grads.dy) require(swiglu_layer_backward(r->model->layers[copy], &r->batch, &r->grads));
}

static void prepare_runner(struct runner *r, size_t tokens) {
    const struct workload *workload = r->model->workload;
    const swiglu_config *config = &workload->config;
    swiglu_batch *batch = &r->batch;
    r->adapters = (swiglu_adapters){.gate.rank = RANK, .up.rank = RANK, .down.rank = RANK};
    *batch = (swiglu_batch){.tokens = tokens,
                            .x = r->model->x,
                            .y = allocate_resident(tokens * config->d_model, sizeof(float)),
                            .threads = workload->threads,
                            .adapters = r->task == PLAIN_RUN ? NULL : &r->adapters};
    if (r->task == SAVING_STEP) {
        require(swiglu_saved_bytes(config, tokens, &batch->saved_bytes));
        batch->saved = allocate_resident(batch->saved_bytes, 1);
    }
    if (r->task >= SAVING_STEP) {
        float *all = allocate_resident(MATRICES * floats_of_adapter(config), sizeof(float));
        r->grads =
            (swiglu_layer_grads){.dy = r->model->dy,
                                 .dx = allocate_resident(tokens * config->d_model, sizeof(float)),
                                 .gate = arrays_at(workload, all, GATE),
                                 .up = arrays_at(workload, all, UP),
                                 .down = arrays_at(workload, all, DOWN)};
    }
    require((r->grads.dy ? swiglu_layer_backward_workspace_bytes : swiglu_layer_workspace_bytes)(
        r->model->layers[0], batch, &batch->workspace_bytes));
    batch->workspace = allocate_resident(batch->workspace_bytes, 1);
}

static void free_runner(const struct runner *r) {
    free(r->batch.y);
    free(r->batch.saved);
    free(r->batch.workspace);
    free(r->grads.dx);
    free(r->grads.gate.a);
}

/* The largest over the output and the gradients. */
static double error_of_runner(struct runner *r, const struct expectation *e) {
    const struct workload *workload = r->model->workload;
    size_t tokens = r->batch.tokens, d_model = workload->config.d_model;
    size_t n = tokens * d_model, period = DISTINCT_TOKENS * d_model;
    r->model->next = 0;
    run_task(r);
    double error = relative_error(n, r->batch.y, r->task == PLAIN_RUN ? e->plain_y : e->y, period);
    if (!r->grads.dy) return error;
    error = larger_error(error, relative_error(n, r->grads.dx, e->dx, period));
    for (int i = 0; i < MATRICES; i++) {
        const struct matrix_stack *w = &workload->stacks[i];
        swiglu_adapter_grads d = arrays_at(workload, r->grads.gate.a, i);
        const double *expected = e->gradients + (d.a - r->grads.gate.a);
        size_t in_a = RANK * w->columns, in_b = w->rows * RANK;
        error = larger_error(error, relative_error(in_a, d.a, expected, in_a));
        error = larger_error(error, relative_error(in_b, d.b, expected + in_a, in_b));
    }
    return error;
}

static void add_step(json_object *row, const struct runner *r, const struct racer *timed,
                     struct ceilings ceilings) {
    const swiglu_config *config = &r->model->workload->config;
    size_t tokens = r->batch.tokens, adapted = MATRICES * floats_of_adapter(config);
    size_t frozen = MATRICES * config->d_model * config->d_hidden;
    /* Each frozen weight is in two products, and each of an adapter's in three. */
    double multiply_adds = (double)tokens * (double)(2 * frozen + 3 * adapted);
    double bytes = 2 * (double)workload_layer_bytes(r->model->workload);
    add_rates(row, timed, tokens, (struct work){bytes, 2 * multiply_adds, IN_F32}, ceilings);
    add_memory(row, &r->batch);
    put_flag(row, "recompute", r->task == RECOMPUTING_STEP);
    put_number(row, "total_bytes",
               (double)(r->model->layer_bytes + r->batch.saved_bytes + r->batch.workspace_bytes +
                        (2 * adapted + 4 * tokens * config->d_model) * sizeof(float)));
}

/* Races the task with the one after it. */
static bool time_pair(const struct options *options, struct model *model,
                      const struct expectation *e, task first, size_t tokens) {
    struct runner runners[2] = {{.model = model, .task = first},
                                {.model = model, .task = first + 1}};
    struct racer timed[2];
    double errors[2];
    bool right = true;
    for (size_t i = 0; i < 2; i++) {
        prepare_runner(&runners[i], tokens);
        errors[i] = error_of_runner(&runners[i], e);
        right &= check_error(model->name, errors[i], model->tolerance);
        timed[i] = (struct racer){.run = run_task, .state = &runners[i]};
    }
    struct ceilings ceilings = {0};
    if (right && first == PLAIN_RUN) race(options, timed, 2);
    if (right && first != PLAIN_RUN) ceilings = race_with_ceilings(options, timed, 2);
    for (size_t i = 0; right && i < 2; i++) {
        json_object *row = new_row(model->name, &model->workload->config, tokens, options->threads);
        put_text(row, "type", workload_type_name(model->workload));
        put_number(row, "rank", runners[i].task == PLAIN_RUN ? 0 : RANK);
        put_number(row, "error", errors[i]);
        add_timing(row, &timed[i]);
        if (runners[i].task == ADAPTED_RUN) add_ratio(row, "time_over_plain", &timed[1], &timed[0]);
        if (runners[i].grads.dy) add_step(row, &runners[i], &timed[i], ceilings);
        report_row(row);
    }
    for (size_t i = 0; i < 2; i++) free_runner(&runners[i]);
    return right;
}

static bool time_model(const struct options *options, struct model *model,
                       const struct expectation *e, const struct number_list *tokens) {
    static const struct column cost_columns[] = {CONTENDER_COLUMN(11),
                                                 TOKENS_COLUMN,
                                                 {"rank", "rank", AS_COUNT, 0},
                                                 TIMING_COLUMNS,
                                                 {"time_over_plain", "time/plain", AS_RATIO, 0},
                                                 ERROR_COLUMN,
                                                 {0}};
    static const struct column step_columns[] = {CONTENDER_COLUMN(11),
                                                 TOKENS_COLUMN,
                                                 {"saved_bytes", "saved MB", AS_MEGABYTES, 0},
                                                 TIMING_COLUMNS,
                                                 {"gflops", "GFLOP/s", AS_NUMBER, 0},
                                                 {"share_of_peak", "of f32 peak", AS_PERCENT, 0},
                                                 {"total_bytes", "total MB", AS_MEGABYTES, 0},
                                                 ERROR_COLUMN,
                                                 {0}};
    const swiglu_config *config = &model->workload->config;
    const char *type = workload_type_name(model->workload);
    bool right = true;
    report_table("adapter_cost", cost_columns, "Adapters in inference: %zu x %zu, %s",
                 config->d_model, config->d_hidden, type);
    for (size_t i = 0; i < tokens->count; i++)
        right &= time_pair(options, model, e, PLAIN_RUN, tokens->values[i]);
    report_table("adapter_training", step_columns, "Adapters, forward + backward: %zu x %zu, %s",
                 config->d_model, config->d_hidden, type);
    return time_pair(options, model, e, SAVING_STEP, list_max(tokens)) && right;
}

static void pack_model(struct model *model, enum arithmetic arithmetic) {
    const struct workload *workload = model->workload;
    model->tolerance = arithmetic == IN_F32 ? F32_TOLERANCE : tolerance_if_rounded;
    for (size_t i = 0; i < workload->copies; i++) {
        swiglu_layer_desc desc = workload_layer(workload, i);
        desc.pack = true;
        desc.fast = arithmetic != IN_F32;
        desc.threads = workload->threads;
        require(swiglu_layer_bytes(&workload->config, &desc, &model->layer_bytes));
        require(swiglu_layer_create(&workload->config, &desc, &model->layers[i]));
    }
}

static bool time_type(const struct options *options, const swiglu_config *config,
                      swiglu_type type) {
    static const char *const names[ARITHMETICS] = {"packed", "packed-bf16", "packed-int8"};
    struct number_list tokens =
        list_or(options->tokens, (struct number_list){3, {1, 16, STEP_TOKENS}});
    struct workload workload = synthetic_workload(options, config, type, 1, 0);
    size_t floats = MATRICES * floats_of_adapter(config);
    float *x = synthetic_tokens(list_max(&tokens), config->d_model, 4);
    float *dy = synthetic_tokens(list_max(&tokens), config->d_model, 5);
    struct model model = {.workload = &workload,
                          .layers = allocate(workload.copies, sizeof(swiglu_layer *)),
                          .parameters = allocate_resident(workload.copies * floats, sizeof(float)),
                          .x = x,
                          .dy = dy};
    /* Large enough that a wrong adapter would show beside rounded activations. */
    fill_random(floats, model.parameters, 0.3f / powf((float)config->d_hidden, 0.25f), 6);
    replicate(model.parameters, floats * sizeof(float), workload.copies);
    struct expectation e = expectation_of(&model, list_max(&tokens));

    bool right = true;
    for (enum arithmetic arithmetic = IN_F32; arithmetic < ARITHMETICS; arithmetic++) {
        model.name = names[arithmetic];
        if (arithmetic != IN_F32 && arithmetic != narrowest_arithmetic(&workload)) continue;
        if (!is_selected(options, model.name)) continue;
        pack_model(&model, arithmetic);
        right &= time_model(options, &model, &e, &tokens);
        for (size_t i = 0; i < workload.copies; i++) swiglu_layer_destroy(model.layers[i]);
    }
    free_expectation(&e);
    free(model.layers);
    free(model.parameters);
    free(x);
    free(dy);
    free_workload(&workload);
    return right;
}

bool adapters_suite(const struct options *options, const swiglu_config *config) {
    struct number_list types = list_or(options->types, (struct number_list){1, {SWIGLU_Q4_K}});
    bool all_right = true;
    for (size_t i = 0; i < types.count; i++)
        if (type_fits(config, (swiglu_type)types.values[i]))
            all_right &= time_type(options, config, (swiglu_type)types.values[i]);
    return all_right;
}
