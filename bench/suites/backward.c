/* Backward alone through a fast layer with adapters, from `saved`: in f32 and in mixed precision.
 */
#include "suites/suites.h"

#include "contenders/backward_build.h"
#include "rows.h"
#include "support.h"
#include "training/adapted.h"

#include <stdlib.h>

enum { DEFAULT_TOKENS = 256 };

static const struct build these_layers = {.last_error = swiglu_last_error,
                                          .layer_create = swiglu_layer_create,
                                          .layer_destroy = swiglu_layer_destroy};
static const struct backward_build these_calls = {.layer_run = swiglu_layer_run,
                                                  .layer_backward_workspace_bytes =
                                                      swiglu_layer_backward_workspace_bytes,
                                                  .layer_backward = swiglu_layer_backward};

struct way {
    const char *name;
    const struct build *build;
    const struct backward_build *calls;
    bool mixed_precision;
};

enum { EXACT, MIXED, EARLIER };

static const struct way ways[] = {
    [EXACT] = {.name = "exact", .build = &these_layers, .calls = &these_calls},
    [MIXED] = {.name = "mixed",
               .build = &these_layers,
               .calls = &these_calls,
               .mixed_precision = true},
#if BENCH_HAS_EARLIER_BACKWARD
    [EARLIER] = {.name = "earlier-exact",
                 .build = &earlier_build,
                 .calls = &earlier_backward_build},
#endif
};

struct walker {
    const struct way *way;
    const struct adapted_model *model;
    swiglu_layer **layers; /* for each copy */
    size_t next;
    swiglu_adapters adapters;
    swiglu_batch batch;
    swiglu_layer_grads grads;
};

static void require_of(const struct walker *w, swiglu_status status) {
    if (status != SWIGLU_OK) die("%s", w->way->build->last_error());
}

/* The copies are equal, so what one saved serves them all. */
static void go_back(void *arg) {
    struct walker *w = arg;
    size_t copy = w->next++ % w->model->workload.copies;
    w->adapters = adapters_of_copy(w->model, copy);
    require_of(w, w->way->calls->layer_backward(w->layers[copy], &w->batch, &w->grads));
}

static void prepare_walker(struct walker *w, size_t tokens) {
    const struct workload *workload = &w->model->workload;
    enum arithmetic narrowest = narrowest_arithmetic(workload);
    w->layers = allocate(workload->copies, sizeof(swiglu_layer *));
    for (size_t i = 0; i < workload->copies; i++) {
        swiglu_layer_desc desc = workload_layer(workload, i);
        desc.pack = true;
        desc.int8_activations = narrowest == IN_INT8;
        desc.bf16_activations = narrowest == IN_BF16;
        require_of(w, w->way->build->layer_create(&workload->config, &desc, &w->layers[i]));
    }
    swiglu_batch *batch = &w->batch;
    w->adapters = adapters_of_copy(w->model, 0);
    w->grads = new_adapted_grads(w->model, tokens);
    *batch = new_adapted_batch(w->model, tokens, true);
    batch->adapters = &w->adapters;
    batch->mixed_precision = w->way->mixed_precision;
    require_of(w, w->way->calls->layer_backward_workspace_bytes(w->layers[0], batch,
                                                                &batch->workspace_bytes));
    batch->workspace = allocate_resident(batch->workspace_bytes, 1);
    require_of(w, w->way->calls->layer_run(w->layers[0], batch));
}

static void free_walker(const struct walker *w) {
    for (size_t i = 0; i < w->model->workload.copies; i++)
        w->way->build->layer_destroy(w->layers[i]);
    free(w->layers);
    free_adapted_arrays(&w->batch, &w->grads);
}

static bool time_ways(const struct options *options, const struct adapted_model *model,
                      size_t tokens) {
    const struct workload *workload = &model->workload;
    struct expectation expected = expectation_of(model, tokens);
    struct walker walkers[COUNT_OF(ways)];
    struct racer timed[COUNT_OF(ways)];
    double errors[COUNT_OF(ways)];
    bool right = true;
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        walkers[i] = (struct walker){.way = &ways[i], .model = model};
        prepare_walker(&walkers[i], tokens);
        go_back(&walkers[i]);
        errors[i] = error_of_gradients(model, &walkers[i].grads, tokens, &expected);
        bool rounds = ways[i].mixed_precision || narrowest_arithmetic(workload) != IN_F32;
        right &= check_error(ways[i].name, errors[i], rounds ? ROUNDED_TOLERANCE : F32_TOLERANCE);
        timed[i] = (struct racer){.run = go_back, .state = &walkers[i]};
    }
    if (right) race(options, timed, COUNT_OF(ways));
    for (size_t i = 0; right && i < COUNT_OF(ways); i++) {
        json_object *row = new_row(ways[i].name, &workload->config, tokens, options->threads);
        put_text(row, "type", workload_type_name(workload));
        put_number(row, "rank", RANK);
        put_number(row, "error", errors[i]);
        add_timing(row, &timed[i]);
        add_memory(row, &walkers[i].batch);
        add_ratio(row, "speedup_over_exact", &timed[EXACT], &timed[i]);
        if (BENCH_HAS_EARLIER_BACKWARD)
            add_ratio(row, "speedup_over_earlier", &timed[COUNT_OF(ways) - 1], &timed[i]);
        report_row(row);
    }
    for (size_t i = 0; i < COUNT_OF(ways); i++) free_walker(&walkers[i]);
    free_expectation(&expected);
    return right;
}

bool backward_suite(const struct options *options, const swiglu_config *config) {
    static const struct column columns[] = {
        CONTENDER_COLUMN(13),
        TOKENS_COLUMN,
        TIMING_COLUMNS,
        {"speedup_over_exact", "vs exact", AS_RATIO, 0},
#if BENCH_HAS_EARLIER_BACKWARD
        {"speedup_over_earlier", "vs earlier", AS_RATIO, 0},
#endif
        MEMORY_COLUMN,
        ERROR_COLUMN,
        {0}
    };
    struct number_list types = list_or(options->types, (struct number_list){1, {SWIGLU_Q4_K}});
    struct number_list tokens = list_or(options->tokens, (struct number_list){1, {DEFAULT_TOKENS}});
    bool all_right = true;
    for (size_t i = 0; i < types.count; i++) {
        if (!type_fits(config, (swiglu_type)types.values[i])) continue;
        struct adapted_model model =
            new_adapted_model(options, config, (swiglu_type)types.values[i], list_max(&tokens));
        report_table("frozen_backward", columns,
                     "Backward with adapters, from saved: %zu x %zu, %s", config->d_model,
                     config->d_hidden, workload_type_name(&model.workload));
        for (size_t t = 0; t < tokens.count; t++)
            all_right &= time_ways(options, &model, tokens.values[t]);
        free_adapted_model(&model);
    }
    return all_right;
}
