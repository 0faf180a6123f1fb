#include "contenders/trial.h"

#include "contenders/workload.h"
#include "reference.h"
#include "rows.h"
#include "support.h"
#include "synthetic.h"

#include <math.h>
#include <stdlib.h>

/* Rounding activations to 8 bits costs about 1% in a layer, and to bf16 less. */
static const double rounded_tolerance = 0.06;

/* Uniform routing. The first token takes the first experts, so that one token alone walks through
 * all of them before it meets any again. */
static void route(struct trial *trial, size_t tokens) {
    size_t experts = trial->workload->experts, active = trial->workload->active;
    int32_t *deck = allocate(experts, sizeof *deck);
    for (size_t i = 0; i < experts; i++) deck[i] = (int32_t)i;
    uint64_t random = 1;
    for (size_t i = 0; i < tokens * active; i++) {
        size_t slot = i % active, left = experts - slot;
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): left is at least 2 there */
        size_t pick = i < active || left <= 1 ? slot : slot + next_random(&random) % left;
        trial->first_chosen[i] = deck[pick];
        deck[pick] = deck[slot];
        deck[slot] = trial->first_chosen[i];
        trial->job.weights[i] = (float)(512 + next_random(&random) % 1024) / (float)(1024 * active);
    }
    free(deck);
}

static void expect_experts(struct trial *trial, size_t tokens) {
    const struct workload *workload = trial->workload;
    size_t d_model = workload->config.d_model;
    double *output = allocate(d_model, sizeof *output);
    for (size_t i = 0; i < tokens * workload->active; i++) {
        size_t start = i / workload->active * d_model;
        swiglu_layer_desc expert = workload_layer(workload, (size_t)trial->first_chosen[i]);
        reference_output(&workload->config, &expert, 1, trial->job.x + start, output);
        for (size_t j = 0; j < d_model; j++)
            trial->expected[start + j] += trial->job.weights[i] * output[j];
    }
    free(output);
}

struct trial new_trial(const struct workload *workload, size_t most_tokens) {
    size_t d_model = workload->config.d_model, choices = most_tokens * workload->active;
    size_t distinct = smaller(most_tokens, DISTINCT_TOKENS);
    struct trial trial = {.workload = workload,
                          .job = {.x = synthetic_tokens(most_tokens, d_model, 4),
                                  .y = allocate_resident(most_tokens * d_model, sizeof(float)),
                                  .chosen = allocate(choices, sizeof(int32_t)),
                                  .weights = allocate(choices, sizeof(float))},
                          .first_chosen = allocate(choices, sizeof(int32_t)),
                          .expected = allocate(distinct * d_model, sizeof(double))};
    if (workload->active) {
        route(&trial, most_tokens);
        expect_experts(&trial, distinct);
    } else {
        swiglu_layer_desc layer = workload_layer(workload, 0);
        reference_output(&workload->config, &layer, distinct, trial.job.x, trial.expected);
    }
    return trial;
}

void free_trial(const struct trial *trial) {
    free(trial->job.x);
    free(trial->job.y);
    free(trial->job.chosen);
    free(trial->job.weights);
    free(trial->first_chosen);
    free(trial->expected);
}

size_t trial_layers_read(const struct trial *trial) {
    if (!trial->workload->active) return 1;
    bool *used = allocate(trial->workload->experts, sizeof *used);
    size_t count = 0;
    for (size_t i = 0; i < trial->job.tokens * trial->workload->active; i++) {
        count += !used[trial->first_chosen[i]];
        used[trial->first_chosen[i]] = true;
    }
    free(used);
    return count;
}

void run_entrant(void *arg) {
    const struct entrant *entrant = arg;
    struct trial *trial = entrant->trial;
    const struct workload *workload = trial->workload;
    size_t turn = trial->turn++, shift = turn / workload->copies * workload->active;
    for (size_t i = 0; i < trial->job.tokens * workload->active; i++)
        trial->job.chosen[i] =
            (int32_t)(((size_t)trial->first_chosen[i] + shift) % workload->experts);
    entrant->contender->run(entrant->state, turn % workload->copies);
}

double prepare_and_check(struct entrant *entrant) {
    struct trial *trial = entrant->trial;
    const struct workload *workload = trial->workload;
    size_t d_model = workload->config.d_model, tokens = trial->job.tokens;
    entrant->contender->prepare(entrant->state, &trial->job);
    for (size_t i = 0; i < tokens * d_model; i++) trial->job.y[i] = NAN;
    trial->turn = workload->copies - 1; /* the last copy, with the first routing */
    run_entrant(entrant);
    /* Routing does not repeat as the inputs do. */
    if (workload->active) tokens = smaller(tokens, DISTINCT_TOKENS);
    return relative_error(tokens * d_model, trial->job.y, trial->expected,
                          DISTINCT_TOKENS * d_model);
}

double entrant_tolerance(const struct entrant *entrant) {
    bool all_f32 = true;
    for (int i = 0; i < MATRICES; i++)
        all_f32 &= entrant->trial->workload->stacks[i].first.type == SWIGLU_F32;
    bool rounds = entrant->is_peer ? !all_f32 : entrant->contender->arithmetic != IN_F32;
    return rounds ? rounded_tolerance : F32_TOLERANCE;
}
