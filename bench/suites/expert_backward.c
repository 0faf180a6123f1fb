/* Backward through a fast mixture beside its forward, with and without adapters on the experts. */
#include "suites/suites.h"

#include "reference.h"
#include "rows.h"
#include "support.h"
#include "synthetic.h"
#include "training/adapted.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_TOKENS = 512 };

typedef enum pass { FORWARD, EXACT_BACKWARD, MIXED_BACKWARD, PASSES } pass;

struct mixture {
    struct workload workload;
    swiglu_layer **layers;              /* [copies, experts] */
    float *parameters, *gradients;      /* for each expert, as in an adapted_model */
    swiglu_adapters *adapters;          /* [experts] */
    swiglu_adapter_grads *of[MATRICES]; /* each [experts] */
    size_t next;
};

struct traveller {
    struct mixture *mixture;
    pass pass;
    swiglu_experts experts;
    swiglu_batch batch;
    swiglu_experts_grads grads;
};

static struct mixture new_mixture(const struct options *options, const swiglu_config *config,
                                  swiglu_type type) {
    size_t experts = options->experts, floats = MATRICES * floats_of_adapter(config);
    struct mixture m = {
        .workload = synthetic_workload(options, config, type, experts, options->active_experts),
        .parameters = new_adapter_parameters(config, experts),
        .gradients = allocate_resident(experts * floats, sizeof(float)),
        .adapters = allocate(experts, sizeof *m.adapters)};
    m.layers = allocate(m.workload.copies * experts, sizeof(swiglu_layer *));
    for (size_t i = 0; i < m.workload.copies * experts; i++) {
        swiglu_layer_desc desc = workload_layer(&m.workload, i);
        desc.fast = true;
        require(swiglu_layer_create(config, &desc, &m.layers[i]));
    }
    for (int i = 0; i < MATRICES; i++) m.of[i] = allocate(experts, sizeof *m.of[i]);
    for (size_t e = 0; e < experts; e++) {
        m.adapters[e] = adapters_in(&m.workload, m.parameters + e * floats);
        for (int i = 0; i < MATRICES; i++)
            m.of[i][e] = arrays_at(&m.workload, m.gradients + e * floats, i);
    }
    return m;
}

static void free_mixture(const struct mixture *m) {
    for (size_t i = 0; i < m->workload.copies * m->workload.experts; i++)
        swiglu_layer_destroy(m->layers[i]);
    void *arrays[] = {m->layers,   m->parameters, m->gradients, m->adapters,
                      m->of[GATE], m->of[UP],     m->of[DOWN]};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
    free_workload(&m->workload);
}

/* Each token takes different experts, and each expert is as likely as any other. */
static int32_t *new_uniform_choices(const struct workload *workload, size_t tokens) {
    int32_t *order = allocate(workload->experts, sizeof *order);
    int32_t *chosen = allocate(tokens * workload->active, sizeof *chosen);
    uint64_t state = 7;
    for (size_t e = 0; e < workload->experts; e++) order[e] = (int32_t)e;
    for (size_t slot = 0; slot < tokens * workload->active; slot++) {
        const size_t k = slot % workload->active;
        const size_t other = k + ((uint32_t)next_random(&state) * (workload->experts - k) >> 32);
        chosen[slot] = order[other];
        order[other] = order[k];
        order[k] = chosen[slot];
    }
    free(order);
    return chosen;
}

static void travel(void *arg) {
    struct traveller *t = arg;
    const struct workload *workload = &t->mixture->workload;
    t->experts.layers =
        t->mixture->layers + t->mixture->next++ % workload->copies * workload->experts;
    require(t->pass == FORWARD ? swiglu_experts_run(&t->experts, &t->batch)
                               : swiglu_experts_backward(&t->experts, &t->batch, &t->grads));
}

static void give_outputs(struct traveller *t) {
    const struct mixture *m = t->mixture;
    swiglu_batch *batch = &t->batch;
    size_t n = batch->tokens * m->workload.config.d_model;
    batch->mixed_precision = t->pass != EXACT_BACKWARD;
    batch->y = allocate_resident(n, sizeof(float));
    t->grads.dx = batch->y;
    t->grads.weights = allocate(batch->tokens * t->experts.per_token, sizeof(float));
    if (t->experts.adapters) {
        t->grads.gate = m->of[GATE];
        t->grads.up = m->of[UP];
        t->grads.down = m->of[DOWN];
    }
    require((t->pass == FORWARD ? swiglu_experts_workspace_bytes
                                : swiglu_experts_backward_workspace_bytes)(
        &t->experts, batch, &batch->workspace_bytes));
    batch->workspace = allocate_resident(batch->workspace_bytes, 1);
}

/* y is linear in the routing weights, so each token's weights times their gradients give dy . y.
 * That ties a backward to the forward, and mixed precision's dx is held to the exact one. */
static double error_of_backward(const struct traveller all[PASSES], pass own) {
    const struct traveller *t = &all[own];
    size_t tokens = t->batch.tokens, width = t->mixture->workload.config.d_model;
    size_t per_token = t->experts.per_token;
    double *exact_dx = allocate(tokens * width, sizeof *exact_dx);
    double wrong = 0, size = 0;
    for (size_t token = 0; token < tokens; token++) {
        double difference = 0;
        for (size_t i = token * width; i < (token + 1) * width; i++) {
            double term = (double)t->grads.dy[i] * all[FORWARD].batch.y[i];
            difference += term;
            size += term * term;
            exact_dx[i] = all[EXACT_BACKWARD].grads.dx[i];
        }
        for (size_t slot = token * per_token; slot < (token + 1) * per_token; slot++)
            difference -= (double)t->experts.weights[slot] * t->grads.weights[slot];
        wrong += difference * difference;
    }
    double error = relative_error(tokens * width, t->grads.dx, exact_dx, tokens * width);
    free(exact_dx);
    return larger_error(error, sqrt(wrong / size));
}

static bool time_passes(const struct options *options, const struct traveller *start) {
    static const char *const names[PASSES] = {"forward", "backward-exact", "backward-mixed"};
    const struct workload *workload = &start->mixture->workload;
    struct traveller all[PASSES];
    struct racer timed[PASSES];
    double errors[PASSES];
    bool right = true;
    for (pass i = FORWARD; i < PASSES; i++) {
        all[i] = *start;
        all[i].pass = i;
        give_outputs(&all[i]);
        travel(&all[i]);
        timed[i] = (struct racer){.run = travel, .state = &all[i]};
        if (i == FORWARD) continue;
        errors[i] = error_of_backward(all, i);
        right &= check_error(names[i], errors[i], ROUNDED_TOLERANCE);
    }
    if (right) race(options, timed, PASSES);
    for (pass i = FORWARD; right && i < PASSES; i++) {
        json_object *row =
            new_row(names[i], &workload->config, start->batch.tokens, options->threads);
        put_text(row, "type", workload_type_name(workload));
        put_number(row, "experts", (double)workload->experts);
        put_number(row, "active_experts", (double)workload->active);
        put_number(row, "rank", start->experts.adapters ? RANK : 0);
        add_timing(row, &timed[i]);
        add_memory(row, &all[i].batch);
        add_ratio(row, "time_over_forward", &timed[i], &timed[FORWARD]);
        if (i != FORWARD) put_number(row, "error", errors[i]);
        report_row(row);
    }
    for (pass i = FORWARD; i < PASSES; i++) {
        free(all[i].batch.y);
        free(all[i].batch.workspace);
        free(all[i].grads.weights);
    }
    return right;
}

static bool time_mixture(const struct options *options, struct mixture *m, size_t tokens) {
    const struct workload *workload = &m->workload;
    int32_t *chosen = new_uniform_choices(workload, tokens);
    float *weights = allocate(tokens * workload->active, sizeof *weights);
    float *x = synthetic_tokens(tokens, workload->config.d_model, 4);
    float *dy = synthetic_tokens(tokens, workload->config.d_model, 5);
    fill_random(tokens * workload->active, weights, 0.3f, 8);
    struct traveller start = {.mixture = m,
                              .experts = {.layers = m->layers,
                                          .count = workload->experts,
                                          .per_token = workload->active,
                                          .chosen = chosen,
                                          .weights = weights},
                              .batch = {.tokens = tokens, .x = x, .threads = workload->threads},
                              .grads.dy = dy};
    bool right = time_passes(options, &start);
    start.experts.adapters = m->adapters;
    right &= time_passes(options, &start);
    void *arrays[] = {chosen, weights, x, dy};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
    return right;
}

bool expert_backward_suite(const struct options *options, const swiglu_config *config) {
    static const struct column columns[] = {CONTENDER_COLUMN(14),
                                            TOKENS_COLUMN,
                                            {"rank", "rank", AS_COUNT, 0},
                                            TIMING_COLUMNS,
                                            {"time_over_forward", "time/forward", AS_RATIO, 0},
                                            MEMORY_COLUMN,
                                            ERROR_COLUMN,
                                            {0}};
    struct number_list types = list_or(options->types, (struct number_list){1, {SWIGLU_Q4_K}});
    struct number_list tokens = list_or(options->tokens, (struct number_list){1, {DEFAULT_TOKENS}});
    bool all_right = true;
    for (size_t i = 0; i < types.count; i++) {
        if (!type_fits(config, (swiglu_type)types.values[i])) continue;
        struct mixture m = new_mixture(options, config, (swiglu_type)types.values[i]);
        report_table("expert_backward", columns,
                     "Backward through %zu of %zu experts: %zu x %zu, %s", m.workload.active,
                     m.workload.experts, config->d_model, config->d_hidden,
                     workload_type_name(&m.workload));
        for (size_t t = 0; t < tokens.count; t++)
            all_right &= time_mixture(options, &m, tokens.values[t]);
        free_mixture(&m);
    }
    return all_right;
}
