/* LoRA adapters on a packed layer: what they add to a run, and a step of fine-tuning. */
#include "suites/suites.h"

#include "reference.h"
#include "rows.h"
#include "support.h"
#include "synthetic.h"
#include "training/adapted.h"

#include <stdlib.h>

enum { STEP_TOKENS = 512 };

/* The adapted model's copies, packed for one arithmetic. */
struct model {
    const struct adapted_model *adapted;
    const struct workload *workload;
    const char *name;
    double tolerance;
    swiglu_layer **layers;
    size_t layer_bytes;
    size_t next;
};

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
    r->adapters = adapters_of_copy(r->model->adapted, copy);
    require(swiglu_layer_run(r->model->layers[copy], &r->batch));
    if (r->grads.dy) require(swiglu_layer_backward(r->model->layers[copy], &r->batch, &r->grads));
}

static void prepare_runner(struct runner *r, size_t tokens) {
    swiglu_batch *batch = &r->batch;
    r->adapters = adapters_of_copy(r->model->adapted, 0);
    *batch = new_adapted_batch(r->model->adapted, tokens, r->task == SAVING_STEP);
    if (r->task != PLAIN_RUN) batch->adapters = &r->adapters;
    if (r->task >= SAVING_STEP) r->grads = new_adapted_grads(r->model->adapted, tokens);
    require((r->grads.dy ? swiglu_layer_backward_workspace_bytes : swiglu_layer_workspace_bytes)(
        r->model->layers[0], batch, &batch->workspace_bytes));
    batch->workspace = allocate_resident(batch->workspace_bytes, 1);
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
    return larger_error(error, error_of_gradients(r->model->adapted, &r->grads, tokens, e));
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
    for (size_t i = 0; i < 2; i++) free_adapted_arrays(&runners[i].batch, &runners[i].grads);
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
    model->tolerance = arithmetic == IN_F32 ? F32_TOLERANCE : ROUNDED_TOLERANCE;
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
    struct adapted_model adapted = new_adapted_model(options, config, type, list_max(&tokens));
    const struct workload *workload = &adapted.workload;
    struct model model = {.adapted = &adapted,
                          .workload = workload,
                          .layers = allocate(workload->copies, sizeof(swiglu_layer *))};
    struct expectation e = expectation_of(&adapted, list_max(&tokens));

    bool right = true;
    for (enum arithmetic arithmetic = IN_F32; arithmetic < ARITHMETICS; arithmetic++) {
        model.name = names[arithmetic];
        if (arithmetic != IN_F32 && arithmetic != narrowest_arithmetic(workload)) continue;
        if (!is_selected(options, model.name)) continue;
        pack_model(&model, arithmetic);
        right &= time_model(options, &model, &e, &tokens);
        for (size_t i = 0; i < workload->copies; i++) swiglu_layer_destroy(model.layers[i]);
    }
    free_expectation(&e);
    free(model.layers);
    free_adapted_model(&adapted);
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
