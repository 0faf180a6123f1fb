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

swiglu_status swiglu_give_adapters(const swiglu_adapters *given, job_adapters *home,
                                   layer_job *work) {
    if (!given) return SWIGLU_OK;
    const swiglu_layer *layer = work->layer;
    const swiglu_adapter *const fields[ROLES] = {&given->gate, &given->up, &given->down};
    for (role which = GATE; which < ROLES; which++) {
        TRY(describe_adapter(fields[field_for(layer, which)], layer, which, &home->of[which]));
        home->own_input[which] = false;
    }
    work->adapters = home;
    return SWIGLU_OK;
}

swiglu_status swiglu_adopt_adapters(const swiglu_batch *batch, job_adapters *home, token_tile *t) {
    REQUIRE(batch, "batch");
    t->is_one_layer = true;
    return swiglu_give_adapters(batch->adapters, home, t->jobs);
}

swiglu_status swiglu_check_adapter_arrays(const layer_job *work, const swiglu_layer_grads *grads,
                                          array_list *arrays) {
    const swiglu_layer *layer = work->layer;
    for (role which = GATE; which < ROLES; which++) {
        const adapter_names *names = names_of_adapter(layer, which);
        const low_rank *adapter = adapter_of(work, which);
        const swiglu_adapter_grads d =
            grads ? adapter_grads_for(layer, grads, which) : (swiglu_adapter_grads){0};
        if (!adapter && (d.a || d.b))
            return BAD_ARGUMENT("%s is set, but there is no adapters.%s",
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

static bool may_round(const operand *matrix, bool mixed_precision) {
    const arithmetic_options options = options_for(matrix, mixed_precision);
    return rounds_inputs(options.few) || rounds_inputs(options.many);
}

void swiglu_take_adapter_memory(arena *space, size_t tokens, bool mixed_precision,
                                layer_job *work) {
    for (role which = GATE; which < ROLES; which++) {
        if (!adapter_of(work, which) || !multiplies_by(work, which)) continue;
        bool *own_input = work->adapters->own_input;
        own_input[which] = may_round(&work->layer->matrices[which], mixed_precision) &&
                           !(which == UP && own_input[GATE]);
        low_rank *adapter = &work->adapters->of[which];
        const size_t bytes = input_room(&adapter->a, adapter->a.arithmetic, tokens);
        if (own_input[which])
            adapter->in = f32_input(take(space, bytes), tokens);
        else if (!rounds_inputs(work->inputs[which].arithmetic))
            adapter->in = work->inputs[which];
        else
            adapter->in = work->adapters->of[GATE].in;
        swiglu_take_low_rank_memory(space, adapter);
    }
}

void swiglu_clear_adapter_gradients(const layer_job *work, const swiglu_layer_grads *grads) {
    for (role which = GATE; which < ROLES; which++) {
        const operand *matrix = &work->layer->matrices[which];
        const low_rank *adapter = adapter_of(work, which);
        if (!adapter) continue;
        const swiglu_adapter_grads d = adapter_grads_for(work->layer, grads, which);
        if (d.a) memset(d.a, 0, adapter->a.rows * matrix->depth * sizeof(float));
        if (d.b) memset(d.b, 0, adapter->a.rows * matrix->rows * sizeof(float));
    }
}

/* The spans of a job's adapters are numbered in turn, and each job has `spans` numbers. */
typedef struct shrink_round {
    const token_tile *t;
    role first, last;
    size_t spans;
} shrink_round;

static void shrink_share(void *arg, size_t task, item_range now, item_range next) {
    const shrink_round *round = arg;
    const layer_job *work = &round->t->jobs[now.begin / round->spans];
    size_t span = now.begin % round->spans;
    for (role which = round->first; which <= round->last; which++) {
        const low_rank *adapter = &work->adapters->of[which];
        if (span < spans_of(adapter)) {
            const bool goes_on = next.begin == now.end && span + 1 < spans_of(adapter);
            swiglu_shrink_span(adapter, span, work->tokens, goes_on,
                               panel_scratch_of_task(round->t, task));
            return;
        }
        span -= spans_of(adapter);
    }
}

/* The range counts the tokens of each job in turn. */
static void add_up_shares(void *arg, size_t begin, size_t end) {
    const shrink_round *round = arg;
    const layer_job *work = round->t->jobs;
    for (size_t skipped = 0; skipped < end; skipped += work++->tokens) {
        const size_t from = max_size(begin, skipped) - skipped;
        const size_t to = min_size(end - skipped, work->tokens);
        for (role which = round->first; from < to && which <= round->last; which++)
            swiglu_add_up_spans(&work->adapters->of[which], from, to);
    }
}

void swiglu_shrink_inputs(const token_tile *t, role first, role last) {
    enum { MULTIPLY_ADDS_PER_TASK = 1 << 14 };
    if (t->job_count == 0 || !t->jobs->adapters) return; /* every job has them, or none */
    shrink_round round = {.t = t, .first = first, .last = last};
    size_t tokens = 0;
    size_t sums = 0;
    for (const layer_job *work = t->jobs; work < t->jobs + t->job_count; work++) {
        size_t spans = 0;
        for (role which = first; which <= last; which++) {
            const low_rank *adapter = &work->adapters->of[which];
            spans += spans_of(adapter);
            sums += spans_of(adapter) * adapter->a.rows * work->tokens;
        }
        round.spans = max_size(round.spans, spans);
        tokens += work->tokens;
    }
    if (sums == 0) return;
    const work_list work = {.items = t->job_count * round.spans,
                            .most_tasks = pieces(sums, MULTIPLY_ADDS_PER_TASK / SPAN_COLUMNS)};
    swiglu_share_out(&t->workers, work, shrink_share, &round);
    swiglu_run_ranges(&t->workers, tokens, VALUES_PER_CLAIM / pieces(sums, tokens), add_up_shares,
                      &round);
}
