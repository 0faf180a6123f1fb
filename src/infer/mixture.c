#include "infer/mixture.h"

enum { MOST_PER_TOKEN = 256 };

swiglu_status swiglu_check_expert_counts(const swiglu_experts *experts) {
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

/* Checks an expert against the `model` one. */
static swiglu_status check_expert(const swiglu_experts *experts, size_t index, size_t model) {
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
    return SWIGLU_OK;
}

static swiglu_status check_slot(const swiglu_experts *experts, size_t slot, slot_filter filter) {
    const long expert = experts->chosen[slot];
    if (expert == NO_EXPERT) return SWIGLU_OK;
    if (expert < 0 || (size_t)expert >= experts->count)
        return BAD_ARGUMENT("token %zu chooses expert %ld, but experts.count is %zu, and only -1 "
                            "stands for none",
                            slot / experts->per_token, expert, experts->count);
    if (slot_counts(experts, slot, filter) && !experts->layers[expert])
        return BAD_ARGUMENT(
            "token %zu chooses expert %ld, but experts.layers[%ld] is null%s",
            slot / experts->per_token, expert, expert,
            slot_adds(experts, slot) ? "" : "; even at a weight of 0, grads.weights needs it");
    return SWIGLU_OK;
}

/* The expert that gives d_model: the first that is used or, if none is, any. */
static swiglu_status find_model_expert(const swiglu_experts *experts, size_t slots, size_t *index) {
    for (size_t slot = 0; slot < slots; slot++) {
        if (!slot_adds(experts, slot)) continue;
        *index = (size_t)experts->chosen[slot];
        return check_slot(experts, slot, ADDING_SLOTS);
    }
    return find_any_expert(experts, index);
}

/* Spares a long batch from checking an expert for every slot. One that is forgotten is only checked
 * again. Each entry is an index plus 1. */
enum { REMEMBERED_EXPERTS = 512 };
typedef struct seen_experts {
    uint32_t entries[REMEMBERED_EXPERTS];
} seen_experts;

static bool uses_new_expert(const swiglu_experts *experts, size_t slot, slot_filter filter,
                            seen_experts *seen) {
    if (!slot_counts(experts, slot, filter)) return false;
    const uint32_t entry = (uint32_t)experts->chosen[slot] + 1;
    if (seen->entries[entry % REMEMBERED_EXPERTS] == entry) return false;
    seen->entries[entry % REMEMBERED_EXPERTS] = entry;
    return true;
}

static swiglu_status visit_expert(const swiglu_experts *experts, size_t index, size_t model,
                                  expert_fn *fn, void *arg) {
    TRY(check_expert(experts, index, model));
    job_adapters adapters;
    layer_job work = {.layer = experts->layers[index], .expert = index};
    TRY(swiglu_blame(swiglu_give_adapters(adapters_of_expert(experts, index), &adapters, &work),
                     "expert", index));
    return swiglu_blame(fn(arg, &work), "expert", index);
}

swiglu_status swiglu_visit_all_experts(const swiglu_experts *experts, expert_fn *fn, void *arg) {
    size_t model;
    TRY(find_any_expert(experts, &model));
    for (size_t i = model; i < experts->count; i++)
        if (experts->layers[i]) TRY(visit_expert(experts, i, model, fn, arg));
    return SWIGLU_OK;
}

swiglu_status swiglu_check_routing_table(routing_table *table, array_list *arrays) {
    const swiglu_experts *experts = table->experts;
    const size_t per_token = experts->per_token;
    TRY(swiglu_check_array(arrays, (array){"experts.chosen", experts->chosen, table->tokens,
                                           per_token, 0, sizeof(int32_t), READ}));
    TRY(swiglu_check_array(
        arrays, floats("experts.weights", experts->weights, table->tokens, per_token, 0, READ)));
    TRY(swiglu_check_array(arrays, (array){"experts.layers", (const void *)experts->layers, 1,
                                           experts->count, 0, sizeof(void *), READ}));
    TRY(swiglu_check_array(arrays, (array){"experts.adapters", experts->adapters, 1, experts->count,
                                           0, sizeof(swiglu_adapters), OPTIONAL}));
    TRY(find_model_expert(experts, table->tokens * per_token, &table->model));
    return check_expert(experts, table->model, table->model);
}

swiglu_status swiglu_visit_used_experts(const routing_table *table, expert_fn *fn, void *arg) {
    const swiglu_experts *experts = table->experts;
    seen_experts seen = {0};
    for (size_t slot = 0; slot < table->tokens * experts->per_token; slot++) {
        TRY(check_slot(experts, slot, table->filter));
        if (uses_new_expert(experts, slot, table->filter, &seen))
            TRY(visit_expert(experts, (size_t)experts->chosen[slot], table->model, fn, arg));
    }
    return SWIGLU_OK;
}

swiglu_status swiglu_check_expert_apart(void *list, layer_job *work) {
    array_list *arrays = list;
    const size_t listed = arrays->count;
    TRY(swiglu_check_adapter_arrays(work, NULL, arrays));
    arrays->count = listed;
    return swiglu_check_layer_apart(work->layer, arrays);
}
