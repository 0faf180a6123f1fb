#include "infer/adapters.h"

typedef struct adapter_names {
    const char *field, *a, *b, *da, *db;
} adapter_names;

#define ADAPTER_NAMES(field)                                                                       \
    {                                                                                              \
        field, "adapters." field ".a", "adapters." field ".b", "grads." field ".a",                \
            "grads." field ".b"                                                                    \
    }

static const adapter_names *names_of_adapter(const swiglu_layer *layer, role which) {
    static const adapter_names names[ROLES] = {ADAPTER_NAMES("gate"), ADAPTER_NAMES("up"),
                                               ADAPTER_NAMES("down")};
    return &names[field_for(layer, which)];
}

static swiglu_status describe_adapter(const swiglu_adapter *given, const swiglu_layer *layer,
                                      role which, low_rank *adapter) {
    const char *name = names_of_adapter(layer, which)->field;
    const operand *matrix = &layer->matrices[which];
    *adapter = (low_rank){0};
    if (!given->rank && !given->a && !given->b && !is_set(given->scale)) return SWIGLU_OK;
    if (!has_matrix(layer, which))
        return BAD_ARGUMENT("adapters.%s is set, but %s", name,
                            has_matrix(layer, UP) ? "the layer has no such matrix"
                                                  : "a linear layer takes adapters.up");
    if (!given->rank)
        return BAD_ARGUMENT("adapters.%s.rank is 0, but its a, b or scale is set", name);
    if (given->rank > PTRDIFF_MAX / sizeof(float) / max_size(matrix->rows, matrix->depth))
        return FAIL(SWIGLU_ERROR_TOO_LARGE,
                    "adapters.%s.rank is %zu, whose size overflows for a matrix of %zu by %zu",
                    name, given->rank, matrix->rows, matrix->depth);
    if (!isfinite(given->scale))
        return BAD_ARGUMENT("adapters.%s.scale is %g", name, (double)given->scale);
    const swiglu_matrix a = {.data = given->a, .row_stride_bytes = matrix->depth * sizeof(float)};
    adapter->a = operand_of(&a, given->rank, matrix->depth);
    adapter->b = given->b;
    adapter->scale = is_set(given->scale) ? given->scale : 1;
    return SWIGLU_OK;
}

static bool may_round(const operand *matrix, bool mixed_precision) {
    const arithmetic_options options = options_for(matrix, mixed_precision);
    return rounds_inputs(options.few) || rounds_inputs(options.many);
}

swiglu_status swiglu_adopt_adapters(const swiglu_batch *batch, tile_adapters *home, token_tile *t) {
    REQUIRE(batch, "batch");
    t->is_one_layer = true;
    if (!batch->adapters) return SWIGLU_OK;
    const swiglu_layer *layer = t->jobs->layer;
    const swiglu_adapter *const given[ROLES] = {&batch->adapters->gate, &batch->adapters->up,
                                                &batch->adapters->down};
    for (role which = GATE; which < ROLES; which++) {
        TRY(describe_adapter(given[field_for(layer, which)], layer, which, &home->of[which]));
        home->own_input[which] = home->of[which].a.rows &&
                                 may_round(&layer->matrices[which], batch->mixed_precision) &&
                                 !(which == UP && home->own_input[GATE]);
    }
    t->adapters = home;
    return SWIGLU_OK;
}

swiglu_status swiglu_check_adapter_arrays(const token_tile *t, const swiglu_layer_grads *grads,
                                          array_list *arrays) {
    const swiglu_layer *layer = t->jobs->layer;
    for (role which = GATE; which < ROLES; which++) {
        const adapter_names *names = names_of_adapter(layer, which);
        const low_rank *adapter = adapter_of(t, which);
        const swiglu_adapter_grads d =
            grads ? adapter_grads_for(layer, grads, which) : (swiglu_adapter_grads){0};
        if (!adapter && (d.a || d.b))
            return BAD_ARGUMENT("%s is set, but the batch has no adapters.%s",
                                d.a ? names->da : names->db, names->field);
        if (!adapter) continue;
        const size_t a_size = adapter->a.rows * adapter->a.depth;
        const size_t b_size = adapter->a.rows * layer->matrices[which].rows;
        const array all[] = {floats(names->a, adapter->a.view.data, 1, a_size, 0, READ),
                             floats(names->b, adapter->b, 1, b_size, 0, READ),
                             floats(names->da, d.a, 1, a_size, 0, WRITTEN | OPTIONAL),
                             floats(names->db, d.b, 1, b_size, 0, WRITTEN | OPTIONAL)};
        for (size_t i = 0; i < sizeof all / sizeof *all; i++)
            TRY(swiglu_check_array(arrays, all[i]));
    }
    return SWIGLU_OK;
}

void swiglu_take_adapter_memory(arena *space, size_t tokens, token_tile *t) {
    for (role which = GATE; which < ROLES; which++) {
        if (!adapter_of(t, which) || !multiplies_by(t->jobs, which)) continue;
        low_rank *adapter = &t->adapters->of[which];
        const size_t bytes = input_room(&adapter->a, adapter->a.arithmetic, tokens);
        if (t->adapters->own_input[which])
            adapter->in = f32_input(take(space, bytes), tokens);
        else if (!rounds_inputs(t->jobs->inputs[which].arithmetic))
            adapter->in = t->jobs->inputs[which];
        else
            adapter->in = t->adapters->of[GATE].in;
        swiglu_take_low_rank_memory(space, adapter);
    }
}

/* The spans of the adapters are numbered in turn. */
typedef struct shrink_round {
    const token_tile *t;
    const low_rank *first, *last;
} shrink_round;

static void shrink_share(void *arg, size_t task, item_range now, item_range next) {
    const shrink_round *job = arg;
    const low_rank *adapter = job->first;
    size_t span = now.begin;
    while (span >= spans_of(adapter)) span -= spans_of(adapter++);
    const bool goes_on = next.begin == now.end && span + 1 < spans_of(adapter);
    swiglu_shrink_span(adapter, span, goes_on, panel_scratch_of_task(job->t, task));
}

static void add_up_shares(void *arg, size_t begin, size_t end) {
    const shrink_round *job = arg;
    for (const low_rank *adapter = job->first; adapter <= job->last; adapter++)
        swiglu_add_up_spans(adapter, begin, end);
}

void swiglu_shrink_inputs(const token_tile *t, role first, role last) {
    enum { MULTIPLY_ADDS_PER_TASK = 1 << 14 };
    if (!t->adapters) return;
    shrink_round job = {.t = t, .first = &t->adapters->of[first], .last = &t->adapters->of[last]};
    work_list work = {0};
    size_t sums = 0; /* for each token */
    for (const low_rank *adapter = job.first; adapter <= job.last; adapter++) {
        work.items += spans_of(adapter);
        sums += spans_of(adapter) * adapter->a.rows;
    }
    if (sums == 0) return;
    work.most_tasks = pieces(sums * t->tokens, MULTIPLY_ADDS_PER_TASK / SPAN_COLUMNS);
    swiglu_share_out(&t->workers, work, shrink_share, &job);
    swiglu_run_ranges(&t->workers, t->tokens, VALUES_PER_CLAIM / sums, add_up_shares, &job);
}
