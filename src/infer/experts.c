/* Checking and running a mixture of experts. A run reads only the layers that its tokens use. */
#include "infer/batch.h"
#include "infer/routing.h"

enum {
    /* Twice a dense layer's, as each expert sees only a few of a tile's tokens. */
    EXPERT_TILE_TOKENS = 2 * LAYER_TILE_TOKENS,
    MOST_PER_TOKEN = 256
};

static swiglu_status check_expert_counts(const swiglu_experts *experts) {
    REQUIRE(experts, "experts");
    REQUIRE(experts->layers, "experts.layers");
    TRY(check_dimension("experts.count", experts->count));
    TRY(check_dimension("experts.per_token", experts->per_token));
    if (experts->per_token > MOST_PER_TOKEN)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "experts.per_token is %zu, but the limit is %d",
                    experts->per_token, MOST_PER_TOKEN);
    return SWIGLU_OK;
}

static swiglu_status find_any_expert(const swiglu_experts *experts, size_t *index) {
    for (*index = 0; *index < experts->count; ++*index)
        if (experts->layers[*index]) return SWIGLU_OK;
    return BAD_ARGUMENT("all %zu of experts.layers are null, but one must give d_model",
                        experts->count);
}

/* Checks an expert against the `model` one, and raises `input_bytes` to what its token needs. */
static swiglu_status check_expert(const swiglu_experts *experts, size_t index, size_t model,
                                  bool mixed_precision, size_t *input_bytes) {
    const swiglu_layer *layer = experts->layers[index];
    if (!has_matrix(layer, DOWN))
        return BAD_ARGUMENT("experts.layers[%zu] has no down projection", index);
    if (layer->d_in != experts->layers[model]->d_in)
        return BAD_ARGUMENT("experts.layers[%zu] has d_model %zu, but layers[%zu] has %zu", index,
                            layer->d_in, model, experts->layers[model]->d_in);
    if (layer->is_projection != experts->layers[model]->is_projection)
        return BAD_ARGUMENT("only one of experts.layers[%zu] and [%zu] is a projection", index,
                            model);
    if (layer->d_out != experts->layers[model]->d_out)
        return BAD_ARGUMENT("experts.layers[%zu] has d_hidden %zu, but layers[%zu] has %zu", index,
                            layer->d_out, model, experts->layers[model]->d_out);
    /* Rounded up to whole cache lines, one token's inputs bound each token's of many. */
    arena counted = {0};
    swiglu_take_inputs(&counted, &(layer_job){.layer = layer}, 1, 1, mixed_precision);
    *input_bytes = max_size(*input_bytes, counted.used);
    return SWIGLU_OK;
}

static swiglu_status check_slot(const swiglu_experts *experts, size_t slot) {
    const long expert = experts->chosen[slot];
    if (expert == NO_EXPERT) return SWIGLU_OK;
    if (expert < 0 || (size_t)expert >= experts->count)
        return BAD_ARGUMENT("token %zu chooses expert %ld, but experts.count is %zu, and only -1 "
                            "stands for none",
                            slot / experts->per_token, expert, experts->count);
    if (slot_adds(experts, slot) && !experts->layers[expert])
        return BAD_ARGUMENT("token %zu chooses expert %ld, but experts.layers[%ld] is null",
                            slot / experts->per_token, expert, expert);
    return SWIGLU_OK;
}

/* The expert that gives d_model: the first that is used or, if none is, any. */
static swiglu_status find_model_expert(const swiglu_experts *experts, size_t slots, size_t *index) {
    for (size_t slot = 0; slot < slots; slot++) {
        if (!slot_adds(experts, slot)) continue;
        *index = (size_t)experts->chosen[slot];
        return check_slot(experts, slot);
    }
    return find_any_expert(experts, index);
}

/* Spares a long batch from checking an expert for every slot. One that is forgotten is only checked
 * again. Each entry is an index plus 1. */
enum { REMEMBERED_EXPERTS = 512 };
typedef struct seen_experts {
    uint32_t entries[REMEMBERED_EXPERTS];
} seen_experts;

static bool uses_new_expert(const swiglu_experts *experts, size_t slot, seen_experts *seen) {
    if (!slot_adds(experts, slot)) return false;
    const uint32_t entry = (uint32_t)experts->chosen[slot] + 1;
    if (seen->entries[entry % REMEMBERED_EXPERTS] == entry) return false;
    seen->entries[entry % REMEMBERED_EXPERTS] = entry;
    return true;
}

static swiglu_status check_routing_table(const swiglu_experts *experts, const swiglu_batch *batch,
                                         array_list *arrays, token_tile *t, size_t *input_bytes) {
    const size_t per_token = experts->per_token;
    TRY(swiglu_check_array(arrays, (array){"experts.chosen", experts->chosen, batch->tokens,
                                           per_token, 0, sizeof(int32_t), READ}));
    TRY(swiglu_check_array(
        arrays, floats("experts.weights", experts->weights, batch->tokens, per_token, 0, READ)));
    size_t model;
    TRY(find_model_expert(experts, batch->tokens * per_token, &model));
    TRY(check_expert(experts, model, model, t->mixed_precision, input_bytes));
    TRY(swiglu_check_batch(batch, experts->layers[model], arrays, t));
    seen_experts seen = {0};
    for (size_t slot = 0; slot < batch->tokens * per_token; slot++) {
        TRY(check_slot(experts, slot));
        if (uses_new_expert(experts, slot, &seen))
            TRY(check_expert(experts, (size_t)experts->chosen[slot], model, t->mixed_precision,
                             input_bytes));
    }
    return SWIGLU_OK;
}

static swiglu_status check_experts_apart(const swiglu_experts *experts, size_t tokens,
                                         array_list *arrays) {
    TRY(swiglu_check_array(arrays, (array){"experts.layers", (const void *)experts->layers, 1,
                                           experts->count, 0, sizeof(void *), READ}));
    seen_experts seen = {0};
    for (size_t slot = 0; slot < tokens * experts->per_token; slot++)
        if (uses_new_expert(experts, slot, &seen))
            TRY(swiglu_check_layer_apart(experts->layers[experts->chosen[slot]], arrays));
    return SWIGLU_OK;
}

static routing_memory lay_out_experts(arena *space, const swiglu_experts *experts, size_t tokens,
                                      size_t input_bytes, token_tile *t) {
    tokens = min_size(tokens, EXPERT_TILE_TOKENS);
    if (tokens == 0) return (routing_memory){0};
    t->memory = take_task_memory(space, tokens, &t->workers);
    return swiglu_take_routing_memory(space, experts, tokens, input_bytes, t);
}

static swiglu_status count_experts_workspace(const swiglu_experts *experts, size_t tokens,
                                             size_t input_bytes, token_tile *t, size_t *bytes) {
    arena counted = {0};
    lay_out_experts(&counted, experts, tokens, input_bytes, t);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

swiglu_status swiglu_experts_workspace_bytes(const swiglu_experts *experts,
                                             const swiglu_batch *batch, size_t *bytes) {
    REQUIRE(bytes, "bytes");
    token_tile t = {0};
    size_t model;
    size_t input_bytes = 0;
    TRY(check_expert_counts(experts));
    TRY(batch_team(batch, &t.workers));
    t.mixed_precision = batch->mixed_precision;
    TRY(find_any_expert(experts, &model));
    for (size_t i = model; i < experts->count; i++)
        if (experts->layers[i])
            TRY(check_expert(experts, i, model, t.mixed_precision, &input_bytes));
    return count_experts_workspace(experts, batch->tokens, input_bytes, &t, bytes);
}

swiglu_status swiglu_experts_run(const swiglu_experts *experts, const swiglu_batch *batch) {
    token_tile t = {.mixes = true, .outputs = &(output_rows){0}};
    size_t input_bytes = 0;
    size_t bytes;
    array_list arrays;
    arrays.count = 0;
    TRY(check_expert_counts(experts));
    TRY(batch_team(batch, &t.workers));
    t.mixed_precision = batch->mixed_precision;
    TRY(check_routing_table(experts, batch, &arrays, &t, &input_bytes));
    TRY(count_experts_workspace(experts, batch->tokens, input_bytes, &t, &bytes));
    TRY(check_batch_workspace(batch, bytes, &arrays));
    TRY(check_experts_apart(experts, batch->tokens, &arrays));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    const routing_memory memory =
        lay_out_experts(&workspace, experts, batch->tokens, input_bytes, &t);
    for (; t.first < batch->tokens; t.first += t.tokens) {
        t.tokens = tokens_in_tile(batch, t.first, EXPERT_TILE_TOKENS);
        swiglu_sort_by_expert(experts, memory, &t);
        run_token_tile(&t);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}
