/* Backward through a mixture. Each expert goes back as a dense layer does, on a copy of its tokens,
 * and leaves its share of dx apart. The shares are then added in the order of the experts. */
#include "infer/expert_grads.h"
#include "infer/way_back.h"

/* An expert with at most so many tokens is too little work to share out well, so a task takes all
 * of it, in memory of its own. Busier ones take turns, each on all threads. */
enum { QUIET_EXPERT_TOKENS = 64 };

typedef struct mixture_back {
    const swiglu_experts *experts;
    const swiglu_batch *batch;
    swiglu_experts_grads grads;
    routing_table table;
    size_t d_out, dy_stride;
    token_tile t;
    size_t shared_bytes, task_bytes; /* the most that an expert needs in its turn, and in a task */

    /* In the workspace. */
    routing_memory routing;
    size_t *first_shares; /* for each job */
    float *shares;        /* of dx: a row for each token of each job that has weights */
    uint8_t *expert_memory;
} mixture_back;

/* Up to LAYER_TILE_TOKENS of one expert's tokens. */
typedef struct expert_piece {
    swiglu_batch batch;
    way_back w;
    float *x, *dy, *dweights;
} expert_piece;

static void start_piece(const mixture_back *m, size_t expert, bool is_alone, expert_piece *p) {
    p->batch = *m->batch;
    p->batch.adapters = adapters_of_expert(m->experts, expert);
    if (is_alone) {
        p->batch.threads = 1;
        p->batch.parallel_for = NULL;
        p->batch.pool = NULL;
    }
    (void)swiglu_start_way_back(m->experts->layers[expert], &p->batch, &p->w); /* it was checked */
}

static void take_piece_rows(arena *space, size_t tokens, expert_piece *p) {
    p->x = take(space, saturating_product(p->w.layer->d_in, tokens * sizeof(float)));
    p->dy = take(space, saturating_product(p->w.layer->d_out, tokens * sizeof(float)));
    p->dweights = take(space, tokens * sizeof(float));
}

static size_t piece_bytes(const mixture_back *m, size_t expert, bool is_alone) {
    const size_t tokens =
        min_size(m->batch->tokens, is_alone ? QUIET_EXPERT_TOKENS : LAYER_TILE_TOKENS);
    expert_piece p;
    arena counted = {0};
    start_piece(m, expert, is_alone, &p);
    take_piece_rows(&counted, tokens, &p);
    swiglu_lay_out_way_back(&counted, tokens, &p.w);
    return counted.used;
}

static swiglu_status measure_expert_way_back(void *arg, layer_job *work) {
    mixture_back *m = arg;
    m->t.d_in = work->layer->d_in;
    if (m->batch->tokens == 0) return SWIGLU_OK;
    m->shared_bytes = max_size(m->shared_bytes, piece_bytes(m, work->expert, false));
    m->task_bytes = max_size(m->task_bytes, piece_bytes(m, work->expert, true));
    return SWIGLU_OK;
}

static void lay_out_mixture_back(arena *space, mixture_back *m) {
    const size_t tokens = min_size(m->batch->tokens, EXPERT_TILE_TOKENS);
    if (tokens == 0) return;
    const size_t rows = most_routed_tokens(m->experts, tokens);
    const size_t tasks = min_size(m->t.workers.size, min_size(rows, m->experts->count));
    m->routing = swiglu_take_routing_memory(space, m->experts, tokens, NAMING_SLOTS, &m->t);
    m->first_shares = take(space, tokens * m->experts->per_token * sizeof *m->first_shares);
    m->shares = take(space, saturating_product(m->t.d_in, rows * sizeof(float)));
    m->expert_memory =
        take(space, max_size(m->shared_bytes, saturating_product(tasks, m->task_bytes)));
}

static swiglu_status count_mixture_back(mixture_back *m, size_t *bytes) {
    arena counted = {0};
    lay_out_mixture_back(&counted, m);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

typedef struct gathering {
    const mixture_back *m;
    const expert_piece *piece;
    const uint32_t *places;
} gathering;

static void gather_tokens(void *arg, size_t begin, size_t end) {
    const gathering *job = arg;
    const mixture_back *m = job->m;
    for (size_t i = begin; i < end; i++) {
        const size_t token = m->t.first + job->places[i];
        memcpy(job->piece->x + i * m->t.d_in, m->t.x + token * m->t.x_stride,
               m->t.d_in * sizeof(float));
        memcpy(job->piece->dy + i * m->d_out, m->grads.dy + token * m->dy_stride,
               m->d_out * sizeof(float));
    }
}

/* Every slot by which a token came to the job has the same gradient. */
static void scatter_weight_gradients(const mixture_back *m, const layer_job *work,
                                     const uint32_t *places, const expert_piece *p) {
    const swiglu_experts *experts = m->experts;
    for (size_t i = 0; i < p->w.t.tokens; i++) {
        const size_t first = (m->t.first + places[i]) * experts->per_token;
        for (size_t slot = first; slot < first + experts->per_token; slot++)
            if ((size_t)experts->chosen[slot] == work->expert &&
                slot_adds(experts, slot) == (work->weights != NULL))
                m->grads.weights[slot] = p->dweights[i];
    }
}

static void back_through_piece(const mixture_back *m, size_t job, size_t first, expert_piece *p,
                               arena memory) {
    const layer_job *work = &m->t.jobs[job];
    way_back *w = &p->w;
    take_piece_rows(&memory, w->t.tokens, p);
    w->t.x = p->x;
    w->t.d_in = w->t.x_stride = m->t.d_in;
    w->t.scale = m->t.scale;
    w->routed = (expert_tokens){.dy = p->dy, .dweights = m->grads.weights ? p->dweights : NULL};
    if (work->weights) {
        w->routed.weights = work->weights + first;
        w->grads = grads_of_expert(&m->grads, work->expert);
        w->grads.accumulate = true;
        if (m->grads.dx) w->grads.dx = m->shares + (m->first_shares[job] + first) * m->t.d_in;
    }
    w->grads.dy = p->dy;
    w->dy_stride = m->d_out;
    if (!swiglu_wants_a_gradient(w)) return;
    swiglu_run_ranges(&w->t.workers, w->t.tokens, VALUES_PER_CLAIM / m->t.d_in, gather_tokens,
                      &(gathering){.m = m, .piece = p, .places = work->places + first});
    swiglu_back_through_tile(w, memory);
    if (m->grads.weights) scatter_weight_gradients(m, work, work->places + first, p);
}

/* The pieces do not depend on `is_alone`, and so neither do the bits. */
static void back_through_expert(const mixture_back *m, size_t job, bool is_alone, arena memory) {
    const layer_job *work = &m->t.jobs[job];
    const size_t step = even_piece(work->tokens, LAYER_TILE_TOKENS);
    expert_piece p;
    start_piece(m, work->expert, is_alone, &p);
    for (size_t first = 0; first < work->tokens; first += step) {
        p.w.t.tokens = min_size(step, work->tokens - first);
        back_through_piece(m, job, first, &p, memory);
    }
}

static bool is_quiet(const layer_job *work) {
    return work->weights && work->tokens <= QUIET_EXPERT_TOKENS;
}

static void back_through_quiet_expert(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    const mixture_back *m = arg;
    if (!is_quiet(&m->t.jobs[now.begin])) return;
    back_through_expert(m, now.begin, true,
                        (arena){.base = m->expert_memory + task * m->task_bytes});
}

static void add_up_shares_of_dx(void *arg, size_t begin, size_t end) {
    const mixture_back *m = arg;
    const token_tile *t = &m->t;
    float *dx = m->grads.dx + t->first * t->x_stride;
    for (size_t token = begin; !m->grads.accumulate_dx && token < end; token++)
        memset(dx + token * t->x_stride, 0, t->d_in * sizeof *dx);
    for (size_t job = 0; job < t->job_count; job++) {
        const layer_job *work = &t->jobs[job];
        for (size_t i = 0; work->weights && i < work->tokens && work->places[i] < end; i++) {
            if (work->places[i] < begin) continue;
            const row_copy share = {.rows = 1,
                                    .width = t->d_in,
                                    .from = m->shares + (m->first_shares[job] + i) * t->d_in,
                                    .to = dx + work->places[i] * t->x_stride};
            active_kernels()->scale_rows(&share, 1, true);
        }
    }
}

/* Is done with the tile's dy before it writes dx, which may be the same array. */
static void back_through_expert_tile(mixture_back *m) {
    token_tile *t = &m->t;
    size_t quiet = 0;
    swiglu_sort_by_expert(m->experts, m->table.filter, m->routing, t);
    for (size_t job = 0, shares = 0; job < t->job_count; job++) {
        m->first_shares[job] = shares;
        shares += t->jobs[job].weights ? t->jobs[job].tokens : 0;
        quiet += is_quiet(&t->jobs[job]);
    }
    /* Too few would leave most threads idle. */
    const bool side_by_side = 2 * quiet > t->workers.size;
    if (side_by_side)
        swiglu_share_out(&t->workers, (work_list){.items = t->job_count, .most_tasks = quiet},
                         back_through_quiet_expert, m);
    for (size_t job = 0; job < t->job_count; job++)
        if (!side_by_side || !is_quiet(&t->jobs[job]))
            back_through_expert(m, job, false, (arena){.base = m->expert_memory});
    if (m->grads.dx)
        swiglu_run_ranges(&t->workers, t->tokens, VALUES_PER_CLAIM / t->d_in, add_up_shares_of_dx,
                          m);
}

swiglu_status swiglu_experts_backward_workspace_bytes(const swiglu_experts *experts,
                                                      const swiglu_batch *batch, size_t *bytes) {
    TRY(swiglu_experts_workspace_bytes(experts, batch,
                                       bytes)); /* so that ours serves the run too */
    mixture_back m = {.experts = experts, .batch = batch};
    size_t own;
    TRY(batch_team(batch, &m.t.workers));
    TRY(swiglu_visit_all_experts(experts, measure_expert_way_back, &m));
    TRY(count_mixture_back(&m, &own));
    *bytes = max_size(*bytes, own);
    return SWIGLU_OK;
}

static swiglu_status check_mixture_back(mixture_back *m, size_t *bytes) {
    const swiglu_batch *batch = m->batch;
    array_list arrays;
    arrays.count = 0;
    m->table = (routing_table){.experts = m->experts,
                               .tokens = batch->tokens,
                               .filter = m->grads.weights ? NAMING_SLOTS : ADDING_SLOTS};
    TRY(swiglu_check_routing_table(&m->table, &arrays));
    const swiglu_layer *model = m->experts->layers[m->table.model];
    m->d_out = model->d_out;
    m->dy_stride = or_default(batch->y_stride, model->d_out);
    TRY(swiglu_check_backward_batch(
        batch, model, &(swiglu_layer_grads){.dy = m->grads.dy, .dx = m->grads.dx}, &arrays, &m->t));
    TRY(swiglu_check_array(&arrays, floats("grads.weights", m->grads.weights, batch->tokens,
                                           m->experts->per_token, 0, WRITTEN | OPTIONAL)));
    TRY(swiglu_visit_used_experts(&m->table, measure_expert_way_back, m));
    TRY(count_mixture_back(m, bytes));
    TRY(check_batch_workspace(batch, *bytes, &arrays));
    TRY(swiglu_visit_used_experts(&m->table, swiglu_check_expert_apart, &arrays));
    return swiglu_check_expert_grads(m->experts, &m->grads, &arrays);
}

swiglu_status swiglu_experts_backward(const swiglu_experts *experts, const swiglu_batch *batch,
                                      const swiglu_experts_grads *grads) {
    mixture_back m = {.experts = experts, .batch = batch};
    token_tile *t = &m.t;
    size_t bytes;
    TRY(swiglu_check_expert_counts(experts));
    TRY(batch_team(batch, &t->workers));
    REQUIRE(grads, "grads");
    m.grads = *grads;
    TRY(check_mixture_back(&m, &bytes));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    lay_out_mixture_back(&workspace, &m);
    if (!grads->accumulate) swiglu_clear_expert_grads(experts, grads, &t->workers);
    if (grads->weights && batch->tokens)
        memset(grads->weights, 0, batch->tokens * experts->per_token * sizeof(float));
    for (; t->first < batch->tokens; t->first += t->tokens) {
        t->tokens = tokens_in_tile(batch, t->first, EXPERT_TILE_TOKENS);
        back_through_expert_tile(&m);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}
