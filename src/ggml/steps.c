#include "steps.h"

#include <stdlib.h>

bool reserve(scratch *space, size_t bytes) {
    if (bytes <= space->bytes) return true;
    free(space->memory);
    space->memory = malloc(bytes);
    space->bytes = space->memory ? bytes : 0;
    if (!space->memory) log_line(LOG_ERROR, "cannot allocate %zu bytes", bytes);
    return space->memory != NULL;
}

static void free_thread_memory(resources *r) {
    for (size_t i = 0; i < r->thread_count; i++)
        free(r->threads[i].workspace.memory), free(r->threads[i].rows.memory);
    free(r->threads);
}

void free_resources(resources *r) {
    free_thread_memory(r);
    free(r->routes.memory), free(r->input.memory);
}

static bool ok(swiglu_status status) {
    if (status != SWIGLU_OK) log_line(LOG_ERROR, "%s", swiglu_last_error());
    return status == SWIGLU_OK;
}

static bool give_workspace(scratch *space, swiglu_batch *batch, size_t bytes) {
    if (!reserve(space, bytes)) return false;
    batch->workspace = space->memory, batch->workspace_bytes = space->bytes;
    return true;
}

/* The graph may name the coarsest precision that it accepts. Finer ones have lower numbers. */
static bool rounds_to(const step *s, const term *t, int precision) {
    const unsigned type = t->matrices.weight->type;
    const int asked = t->product->op_params[INPUT_PRECISION];
    return !s->resources->exact && (!asked || asked >= precision) &&
           (precision == PRECISION_Q8 ? ggml.blck_size(type) > 1 : type == SWIGLU_BF16);
}

/* ---- One matrix of each term, on some rows. Layers only point to weights, and are cheap. ---- */

static bool make_layer(const step *s, size_t index, swiglu_layer **layer) {
    swiglu_layer_desc desc = {.threads = 1};
    swiglu_matrix *const given[] = {[UP] = &desc.up, [DOWN] = &desc.down, [GATE] = &desc.gate};
    for (size_t i = 0; i < s->pattern.count && i <= GATE; i++) {
        const term *t = &s->pattern.terms[i];
        *given[i] = matrix_at(&t->matrices, index, t->piece);
        desc.int8_activations |= rounds_to(s, t, PRECISION_Q8);
        desc.bf16_activations |= rounds_to(s, t, PRECISION_BF16);
    }
    return ok(swiglu_layer_create(&s->pattern.config, &desc, layer));
}

static bool run_ffn(const step *s, size_t index, swiglu_batch batch, scratch *space) {
    swiglu_layer *layer = NULL;
    size_t bytes;
    const bool ran = make_layer(s, index, &layer) &&
                     ok(swiglu_layer_workspace_bytes(layer, &batch, &bytes)) &&
                     give_workspace(space, &batch, bytes) && ok(swiglu_layer_run(layer, &batch));
    swiglu_layer_destroy(layer);
    return ran;
}

/* Runs the pieces from `first` up to `end`. The first term writes to the batch's y. */
static bool run_terms(const step *s, size_t index, size_t first, size_t end, swiglu_batch batch,
                      scratch *space) {
    swiglu_linear *layers[MOST_TERMS * MOST_PIECES];
    float *y[MOST_TERMS * MOST_PIECES];
    size_t strides[MOST_TERMS * MOST_PIECES], bytes;
    swiglu_linears all = {layers, 0, y, strides};
    bool ran = true;
    for (const term *t = s->pattern.terms; t < s->pattern.terms + s->pattern.count; t++) {
        const matrices *m = &t->matrices;
        for (size_t piece = first; ran && piece < least(end, pieces_of(m)); piece++) {
            const swiglu_linear_desc desc = {.d_in = m->weight->ne[0],
                                             .d_out = rows_in_piece(m, piece),
                                             .weight = matrix_at(m, index, piece),
                                             .int8_activations = rounds_to(s, t, PRECISION_Q8),
                                             .bf16_activations = rounds_to(s, t, PRECISION_BF16),
                                             .threads = 1};
            float *rows = t == s->pattern.terms ? batch.y : t->result->data;
            y[all.count] = rows + piece * m->piece_rows;
            strides[all.count] = m->weight->ne[1];
            ran = ok(swiglu_linear_create(&desc, &layers[all.count]));
            all.count += ran;
        }
    }
    batch.y = NULL;
    ran = ran && ok(swiglu_linears_workspace_bytes(&all, &batch, &bytes)) &&
          give_workspace(space, &batch, bytes) && ok(swiglu_linears_run(&all, &batch));
    while (all.count) swiglu_linear_destroy(layers[--all.count]);
    return ran;
}

/* ---- The input ---- */

/* Rows are counted through `shape`'s three outer dimensions, to which x is broadcast. */
static float *row_at(const tensor *x, const tensor *shape, size_t row) {
    const size_t outer = row / shape->ne[1];
    return (float *)((char *)x->data + row % shape->ne[1] % x->ne[1] * x->nb[1] +
                     outer % shape->ne[2] * x->nb[2] + outer / shape->ne[2] * x->nb[3]);
}

typedef struct staging {
    const tensor *from, *to;
    size_t tasks;
} staging;

static void stage_share(void *argument, size_t task) {
    const staging *job = argument;
    const size_t rows = rows_of(job->to);
    for (size_t row = rows * task / job->tasks; row < rows * (task + 1) / job->tasks; row++)
        memcpy(row_at(job->to, job->to, row), row_at(job->from, job->to, row), job->to->nb[1]);
}

/* Moves x to dense memory of ours, with `places` rows in its second dimension. There is one such
 * memory, so a step does this only once. */
static bool stage(step *s, tensor *x, size_t places) {
    enum { BYTES_FOR_A_TASK = 128 << 10 };
    const tensor from = *x;
    x->ne[1] = places;
    for (int i = 1; i < 4; i++) x->nb[i] = x->nb[i - 1] * x->ne[i - 1];
    const size_t bytes = x->nb[3] * x->ne[3];
    if (!reserve(&s->resources->input, bytes)) return false;
    x->data = s->resources->input.memory;
    staging job = {&from, x, least((size_t)s->crew.threads, parts(bytes, BYTES_FOR_A_TASK))};
    if (job.tasks == 1)
        stage_share(&job, 0);
    else
        run_round(&s->crew, job.tasks, stage_share, &job);
    return true;
}

/* ---- Many matrices, which the threads share out in one round: heads, or experts ---- */

/* A lot is some rows of one matrix. A head's rows follow each other, and an expert's are listed. */
enum { LOT_ROWS = 64, NO_EXPERT = -1 };
typedef struct lot {
    size_t matrix, first, rows;
} lot;

typedef struct sharing {
    const step *step;
    const tensor *x;
    const size_t *listed;
    const lot *lots;
    size_t count, cuts; /* a lot's pieces go to this many threads */
    atomic_size_t next;
} sharing;

static bool run_lot(const sharing *job, lot l, size_t cut, struct thread_memory *own) {
    const pattern *p = &job->step->pattern;
    const matrices *m = &p->terms->matrices;
    const tensor *x = job->x, *y = p->result;
    const size_t d_in = x->ne[0], d_out = y->ne[0], *listed = job->listed;
    const size_t row = listed ? listed[l.first] : l.first;
    if (l.matrix == (size_t)NO_EXPERT) {
        for (size_t i = 0; listed && cut == 0 && i < l.rows; i++)
            memset(row_at(y, y, listed[l.first + i]), 0, y->nb[1]);
        return true;
    }
    const bool gathers = listed && l.rows > 1;
    if (gathers && !reserve(&own->rows, LOT_ROWS * (d_in + d_out) * sizeof(float))) return false;
    float *in = gathers ? own->rows.memory : row_at(x, y, row);
    float *out = gathers ? in + l.rows * d_in : row_at(y, y, row);
    for (size_t i = 0; gathers && i < l.rows; i++)
        memcpy(in + i * d_in, row_at(x, y, listed[l.first + i]), d_in * sizeof(float));

    const size_t stride = listed || l.rows == 1 ? 0 : x->nb[1] / sizeof(float);
    const swiglu_batch batch = {l.rows, in, out, stride, .threads = 1};
    const size_t first = pieces_of(m) * cut / job->cuts, end = pieces_of(m) * (cut + 1) / job->cuts;
    if (!(p->is_ffn ? run_ffn(job->step, l.matrix, batch, &own->workspace)
                    : run_terms(job->step, l.matrix, first, end, batch, &own->workspace)))
        return false;
    const size_t left = first * m->piece_rows;
    const size_t right = p->is_ffn ? d_out : least(d_out, end * m->piece_rows);
    for (size_t i = 0; gathers && i < l.rows; i++)
        memcpy(row_at(y, y, listed[l.first + i]) + left, out + i * d_out + left,
               (right - left) * sizeof(float));
    return true;
}

static void run_lots(void *argument, size_t thread) {
    sharing *job = argument;
    resources *r = job->step->resources;
    for (size_t i; !r->failed && (i = job->next++) < job->count * job->cuts;)
        if (!run_lot(job, job->lots[i / job->cuts], i % job->cuts, &r->threads[thread]))
            r->failed = true;
}

static bool share_out(step *s, sharing *job) {
    const size_t threads = (size_t)s->crew.threads;
    const size_t pieces = s->pattern.is_ffn ? 1 : pieces_of(&s->pattern.terms->matrices);
    job->cuts = job->count < 4 * threads ? pieces : 1;
    run_round(&s->crew, least(threads, job->count * job->cuts), run_lots, job);
    return true;
}

/* Each matrix serves a block of x's third and fourth dimensions. */
static bool run_heads(step *s, const tensor *x) {
    const tensor *w = s->pattern.terms->matrices.weight;
    const size_t heads = x->ne[2] * x->ne[3], tokens = x->ne[1];
    if (!reserve(&s->resources->routes, heads * parts(tokens, LOT_ROWS) * sizeof(lot)))
        return false;
    lot *lots = s->resources->routes.memory;
    sharing job = {s, x, .lots = lots};
    for (size_t head = 0; head < heads; head++) {
        const size_t matrix = head / x->ne[2] * w->ne[3] / x->ne[3] * w->ne[2] +
                              head % x->ne[2] * w->ne[2] / x->ne[2];
        for (size_t token = 0; token < tokens; token += LOT_ROWS)
            lots[job.count++] =
                (lot){matrix, head * tokens + token, least(LOT_ROWS, tokens - token)};
    }
    return share_out(s, &job);
}

/* A slot is one choice of one token. */
static int32_t expert_in(const pattern *p, size_t slot) {
    const tensor *choices = choices_of(p);
    return *(int32_t *)((char *)choices->data + slot / choices->ne[0] * choices->nb[1] +
                        slot % choices->ne[0] * choices->nb[0]);
}

/* A counting sort lists the slots by expert, after those that have none. */
static bool run_expert_by_expert(step *s, const tensor *x, size_t experts, size_t slot_count) {
    const size_t most_lots = experts + 1 + slot_count / LOT_ROWS;
    if (!reserve(&s->resources->routes,
                 most_lots * sizeof(lot) + (slot_count + experts + 2) * sizeof(size_t)))
        return false;
    lot *lots = s->resources->routes.memory;
    size_t *listed = (size_t *)(lots + most_lots), *starts = listed + slot_count;
    sharing job = {s, x, listed, .lots = lots};
    memset(starts, 0, (experts + 2) * sizeof *starts);
    for (size_t slot = 0; slot < slot_count; slot++) starts[expert_in(&s->pattern, slot) + 2]++;
    for (size_t i = 0; i <= experts; i++) {
        starts[i + 1] += starts[i];
        for (size_t first = starts[i]; first < starts[i + 1]; first += LOT_ROWS)
            lots[job.count++] = (lot){i - 1, first, least(LOT_ROWS, starts[i + 1] - first)};
    }
    for (size_t slot = 0; slot < slot_count; slot++)
        listed[starts[expert_in(&s->pattern, slot) + 1]++] = slot;
    return share_out(s, &job);
}

static bool runs_as_mixture(const step *s) {
    enum { FEW_SLOTS_A_THREAD = 32 };
    const pattern *p = &s->pattern;
    return p->shares ||
           (p->is_ffn && choices_of(p) &&
            rows_of(p->terms->product) <= FEW_SLOTS_A_THREAD * (size_t)s->crew.threads);
}

/* Without shares, each slot counts as a token that has one expert, and x has a row for each. The
 * choices and shares are copied, as the result may lie over them. */
static bool run_mixture(step *s, const tensor *x, size_t experts, size_t slot_count) {
    const pattern *p = &s->pattern;
    const size_t per_token = p->shares ? choices_of(p)->ne[0] : 1;
    if (!reserve(&s->resources->routes,
                 experts * sizeof(swiglu_layer *) + slot_count * (sizeof(int32_t) + sizeof(float))))
        return false;
    swiglu_layer **layers = s->resources->routes.memory;
    int32_t *chosen = (int32_t *)(layers + experts);
    float *shares = (float *)(chosen + slot_count);
    for (size_t i = 0; i < experts; i++) layers[i] = NULL;
    bool ran = true;
    for (size_t slot = 0; ran && slot < slot_count; slot++) {
        chosen[slot] = expert_in(p, slot);
        shares[slot] = p->shares ? ((float *)p->shares->data)[slot] : 1;
        const size_t expert =
            chosen[slot] == NO_EXPERT ? 0 : (size_t)chosen[slot]; /* any will do */
        if (!layers[expert]) ran = make_layer(s, expert, &layers[expert]);
    }
    const swiglu_experts mixture = {layers, experts, per_token, chosen, shares};
    const size_t stride = p->shares && x->ne[2] > 1 ? x->nb[2] / sizeof(float) : 0;
    swiglu_batch batch = {slot_count / per_token, x->data, p->result->data, stride,
                          ON_CREW(&s->crew)};
    size_t bytes;
    ran = ran && ok(swiglu_experts_workspace_bytes(&mixture, &batch, &bytes)) &&
          give_workspace(&s->resources->threads->workspace, &batch, bytes) &&
          ok(swiglu_experts_run(&mixture, &batch));
    for (size_t i = 0; i < experts; i++) swiglu_layer_destroy(layers[i]);
    return ran;
}

static bool run_experts(step *s, const tensor *x) {
    const pattern *p = &s->pattern;
    const size_t experts = p->terms->matrices.weight->ne[2], count = rows_of(p->terms->product);
    for (size_t slot = 0; slot < count; slot++) {
        const long expert = expert_in(p, slot);
        if (expert >= NO_EXPERT && expert < (long)experts) continue;
        log_line(LOG_ERROR, "a token chooses expert %ld, but there are %zu", expert, experts);
        return false;
    }
    return runs_as_mixture(s) ? run_mixture(s, x, experts, count)
                              : run_expert_by_expert(s, x, experts, count);
}

static bool lead(step *s) {
    const pattern *p = &s->pattern;
    resources *r = s->resources;
    if (r->thread_count < (size_t)s->crew.threads) {
        free_thread_memory(r);
        r->threads = calloc((size_t)s->crew.threads, sizeof *r->threads);
        r->thread_count = r->threads ? (size_t)s->crew.threads : 0;
        if (!r->threads) return false;
    }
    for (size_t i = 0; i < p->count; i++) finish_copy(&p->terms[i].matrices, &s->crew);

    /* ggml takes x to be dead after the first products, and may have put the result over it. */
    const tensor *given = input_of(p);
    tensor x = *given;
    const bool in_place = p->is_ffn && (p->shares || !choices_of(p)) && x.data == p->result->data &&
                          ggml.is_contiguous(given);
    const bool needs_slots = runs_as_mixture(s) && !p->shares;
    if ((needs_slots || (!in_place && overlap(given, p->result))) &&
        !stage(s, &x, needs_slots ? choices_of(p)->ne[0] : x.ne[1]))
        return false;
    if (choices_of(p)) return run_experts(s, &x);
    if (!is_flat(p->terms->product)) return run_heads(s, &x);
    const swiglu_batch batch = {rows_of(&x), x.data, p->result->data,
                                x.ne[1] > 1 ? x.nb[1] / sizeof(float) : 0, ON_CREW(&s->crew)};
    return p->is_ffn ? run_ffn(s, 0, batch, &r->threads->workspace)
                     : run_terms(s, 0, 0, MOST_PIECES, batch, &r->threads->workspace);
}

/* ggml gives a node no way to fail, so a failure is kept for the end of the graph. */
void run_step(tensor *node, int thread, int threads, void *unused) {
    (void)unused;
    step *s = (step *)node;
    if (thread) {
        serve(&s->crew, (size_t)thread);
        return;
    }
    s->crew.threads = threads;
    if (!s->resources->failed && !lead(s)) s->resources->failed = true;
    dismiss(&s->crew);
}
