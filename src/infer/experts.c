/* Mixture of experts: grouping a tile's tokens by expert, into one job for each. */
#include "infer/tile.h"

enum {
    /* Twice a dense layer's, as each expert sees only a few of a tile's tokens. */
    EXPERT_TILE_TOKENS = 512,
    MOST_PER_TOKEN = 256
};

/* A pair is one token with one of its experts. */
typedef struct grouping {
    uint32_t *starts; /* [count]: where each expert's next pair goes */
    uint32_t *places; /* [pairs] */
    float *weights;   /* [pairs] */
    arena inputs;
} grouping;

static swiglu_status check_layers(const swiglu_experts *experts, size_t *most_bytes_per_pair) {
    REQUIRE(experts, "experts");
    REQUIRE(experts->layers, "experts.layers");
    TRY(check_dimension("experts.count", experts->count));
    TRY(check_dimension("experts.per_token", experts->per_token));
    if (experts->per_token > experts->count)
        return BAD_ARGUMENT("experts.per_token is %zu, but experts.count is %zu",
                            experts->per_token, experts->count);
    if (experts->per_token > MOST_PER_TOKEN)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "experts.per_token is %zu, but the limit is %d",
                    experts->per_token, MOST_PER_TOKEN);
    *most_bytes_per_pair = 0;
    for (size_t i = 0; i < experts->count; i++) {
        const swiglu_layer *layer = experts->layers[i];
        if (!layer) return BAD_ARGUMENT("experts.layers[%zu] is null", i);
        if (!has_matrix(layer, DOWN))
            return BAD_ARGUMENT("experts.layers[%zu] has no down projection", i);
        if (layer->d_in != experts->layers[0]->d_in)
            return BAD_ARGUMENT("experts.layers[%zu] has d_model %zu, but the first has %zu", i,
                                layer->d_in, experts->layers[0]->d_in);
        /* Rounded up to whole cache lines, one token's inputs bound each token's of many. */
        arena counted = {0};
        swiglu_take_inputs(&counted, &(job){.layer = layer, .tokens = 1});
        *most_bytes_per_pair = max_size(*most_bytes_per_pair, counted.used);
    }
    return SWIGLU_OK;
}

static swiglu_status check_choices(const swiglu_experts *experts, size_t tokens,
                                   array_list *arrays) {
    const size_t per_token = experts->per_token;
    TRY(swiglu_check_array(arrays, (array){"experts.chosen", experts->chosen, tokens, per_token, 0,
                                           sizeof(int32_t), READ}));
    TRY(swiglu_check_array(
        arrays, floats("experts.weights", experts->weights, tokens, per_token, 0, READ)));
    for (size_t token = 0; token < tokens; token++) {
        const int32_t *chosen = experts->chosen + token * per_token;
        for (size_t i = 0; i < per_token; i++) {
            if (chosen[i] < 0 || (size_t)chosen[i] >= experts->count)
                return BAD_ARGUMENT("token %zu chooses expert %ld, but experts.count is %zu", token,
                                    (long)chosen[i], experts->count);
            for (size_t earlier = 0; earlier < i; earlier++)
                if (chosen[earlier] == chosen[i])
                    return BAD_ARGUMENT("token %zu chooses expert %ld twice", token,
                                        (long)chosen[i]);
        }
    }
    /* Only layers that will be read, by whichever list is shorter. */
    const bool by_choice = tokens * per_token < experts->count;
    for (size_t i = 0; i < (by_choice ? tokens * per_token : experts->count); i++)
        TRY(swiglu_check_layer_apart(experts->layers[by_choice ? (size_t)experts->chosen[i] : i],
                                     arrays));
    return SWIGLU_OK;
}

static grouping lay_out(arena *space, const swiglu_experts *experts, size_t tokens,
                        size_t bytes_per_pair, tile *t) {
    tokens = min_size(tokens, EXPERT_TILE_TOKENS);
    const size_t pairs = tokens * experts->per_token;
    grouping g = {0};
    if (tokens == 0) return g;
    t->memory = swiglu_take_task_memory(space, tokens, &t->workers);
    t->jobs = take(space, min_size(pairs, experts->count) * sizeof(job));
    g.starts = take(space, saturating_product(experts->count, sizeof *g.starts));
    g.places = take(space, pairs * sizeof *g.places);
    g.weights = take(space, pairs * sizeof *g.weights);
    g.inputs.base = take(space, saturating_product(pairs, bytes_per_pair));
    return g;
}

/* A counting sort of the pairs, which leaves the jobs in ascending order of expert. */
static void group_by_expert(const swiglu_experts *experts, size_t first_token, grouping g,
                            tile *t) {
    const int32_t *chosen = experts->chosen + first_token * experts->per_token;
    const float *weights = experts->weights + first_token * experts->per_token;
    const size_t pairs = t->tokens * experts->per_token;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): null only without tokens */
    memset(g.starts, 0, experts->count * sizeof *g.starts);
    for (size_t pair = 0; pair < pairs; pair++) g.starts[chosen[pair]]++;

    uint32_t start = 0;
    t->job_count = 0;
    for (size_t expert = 0; expert < experts->count; expert++) {
        const uint32_t tokens = g.starts[expert];
        if (tokens == 0) continue;
        job *work = &t->jobs[t->job_count++];
        *work = (job){.layer = experts->layers[expert],
                      .tokens = tokens,
                      .places = g.places + start,
                      .weights = g.weights + start};
        swiglu_take_inputs(&g.inputs, work);
        g.starts[expert] = start;
        start += tokens;
    }
    for (size_t pair = 0; pair < pairs; pair++) {
        const uint32_t slot = g.starts[chosen[pair]]++;
        g.places[slot] = (uint32_t)(pair / experts->per_token);
        g.weights[slot] = weights[pair];
    }
}

static swiglu_status measure(const swiglu_experts *experts, const swiglu_batch *batch, tile *t,
                             size_t *bytes_per_pair, size_t *bytes) {
    TRY(check_layers(experts, bytes_per_pair));
    TRY(batch_team(batch, &t->workers));
    arena counted = {0};
    lay_out(&counted, experts, batch->tokens, *bytes_per_pair, t);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

swiglu_status swiglu_experts_workspace_bytes(const swiglu_experts *experts,
                                             const swiglu_batch *batch, size_t *bytes) {
    REQUIRE(bytes, "bytes");
    size_t bytes_per_pair;
    return measure(experts, batch, &(tile){0}, &bytes_per_pair, bytes);
}

swiglu_status swiglu_experts_run(const swiglu_experts *experts, const swiglu_batch *batch) {
    tile t = {0};
    size_t bytes_per_pair;
    size_t bytes;
    array_list arrays;
    TRY(measure(experts, batch, &t, &bytes_per_pair, &bytes));
    TRY(swiglu_check_run(experts->layers[0], batch, bytes, &arrays, &t));
    TRY(check_choices(experts, batch->tokens, &arrays));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    const size_t tile_tokens = even_piece(batch->tokens, EXPERT_TILE_TOKENS);
    const grouping g = lay_out(&workspace, experts, tile_tokens, bytes_per_pair, &t);
    for (size_t first = 0; first < batch->tokens; first += tile_tokens) {
        move_to_tokens(&t, batch, first, tile_tokens);
        group_by_expert(experts, first, g, &t);
        swiglu_run_tile(&t);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}
