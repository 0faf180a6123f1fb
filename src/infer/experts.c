/* Running a mixture of experts. A run reads only the layers that its tokens use. */
#include "infer/mixture.h"

typedef struct mixture_run {
    const swiglu_experts *experts;
    token_tile t;
    size_t input_bytes; /* the most that one token's inputs take in any of the experts */

    /* In the workspace. */
    routing_memory routing;
    job_adapters *adapters; /* for each job */
    uint8_t *inputs;
} mixture_run;

static void take_expert_inputs(const token_tile *t, arena *space, layer_job *work, size_t tokens) {
    swiglu_take_inputs(space, work, 1, tokens, t->mixed_precision);
    swiglu_take_adapter_memory(space, tokens, t->mixed_precision, work);
}

/* Rounded up to whole cache lines, one token's inputs bound each token's of many. */
static swiglu_status measure_expert_inputs(void *arg, layer_job *work) {
    mixture_run *run = arg;
    arena counted = {0};
    take_expert_inputs(&run->t, &counted, work, 1);
    run->input_bytes = max_size(run->input_bytes, counted.used);
    return SWIGLU_OK;
}

static void lay_out_experts(arena *space, size_t tokens, mixture_run *run) {
    const swiglu_experts *experts = run->experts;
    tokens = min_size(tokens, EXPERT_TILE_TOKENS);
    if (tokens == 0) return;
    const size_t rows = most_routed_tokens(experts, tokens);
    run->t.memory = take_task_memory(space, tokens, &run->t.workers);
    run->routing = swiglu_take_routing_memory(space, experts, tokens, ADDING_SLOTS, &run->t);
    if (experts->adapters)
        run->adapters = take(space, min_size(rows, experts->count) * sizeof *run->adapters);
    run->inputs = take(space, saturating_product(rows, run->input_bytes));
}

static swiglu_status count_experts_workspace(size_t tokens, mixture_run *run, size_t *bytes) {
    arena counted = {0};
    lay_out_experts(&counted, tokens, run);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

swiglu_status swiglu_experts_workspace_bytes(const swiglu_experts *experts,
                                             const swiglu_batch *batch, size_t *bytes) {
    REQUIRE(bytes, "bytes");
    mixture_run run = {.experts = experts};
    TRY(swiglu_check_expert_counts(experts));
    TRY(batch_team(batch, &run.t.workers));
    run.t.mixed_precision = batch->mixed_precision;
    TRY(swiglu_visit_all_experts(experts, measure_expert_inputs, &run));
    return count_experts_workspace(batch->tokens, &run, bytes);
}

static void run_expert_tile(mixture_run *run) {
    token_tile *t = &run->t;
    arena inputs = {.base = run->inputs};
    swiglu_sort_by_expert(run->experts, ADDING_SLOTS, run->routing, t);
    for (size_t i = 0; i < t->job_count; i++) {
        layer_job *work = &t->jobs[i];
        if (run->adapters) /* they have been checked */
            (void)swiglu_give_adapters(&run->experts->adapters[work->expert], &run->adapters[i],
                                       work);
        take_expert_inputs(t, &inputs, work, run->routing.rooms[i]);
    }
    run_token_tile(t);
}

swiglu_status swiglu_experts_run(const swiglu_experts *experts, const swiglu_batch *batch) {
    mixture_run run = {.experts = experts, .t = {.mixes = true, .outputs = &(output_rows){0}}};
    token_tile *t = &run.t;
    size_t bytes;
    array_list arrays;
    arrays.count = 0;
    TRY(swiglu_check_expert_counts(experts));
    TRY(batch_team(batch, &t->workers));
    t->mixed_precision = batch->mixed_precision;
    routing_table table = {.experts = experts, .tokens = batch->tokens, .filter = ADDING_SLOTS};
    TRY(swiglu_check_routing_table(&table, &arrays));
    TRY(swiglu_check_batch(batch, experts->layers[table.model], &arrays, t));
    TRY(swiglu_visit_used_experts(&table, measure_expert_inputs, &run));
    TRY(count_experts_workspace(batch->tokens, &run, &bytes));
    TRY(check_batch_workspace(batch, bytes, &arrays));
    TRY(swiglu_visit_used_experts(&table, swiglu_check_expert_apart, &arrays));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    lay_out_experts(&workspace, batch->tokens, &run);
    for (; t->first < batch->tokens; t->first += t->tokens) {
        t->tokens = tokens_in_tile(batch, t->first, EXPERT_TILE_TOKENS);
        run_expert_tile(&run);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}
