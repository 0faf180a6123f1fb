/* A tile goes through three steps, each one fork and join: x becomes the products' input; gate and
 * up give the hidden values, a panel at a time, straight into down's input; down gives y. */
#include "infer/tile.h"

#include "infer/schedule.h"
#include "ops/norm.h"

/* Weights times tokens that pay for waking a thread. */
enum { WORK_PER_TASK = 1 << 16 };

typedef struct scratch {
    panel_scratch *panel;
    float *sums, *other_sums; /* each [tokens][PANEL] */
} scratch;

task_memory swiglu_take_task_memory(arena *space, size_t tokens, const team *workers) {
    const size_t stride = sizeof(panel_scratch) + 2 * tokens * PANEL * sizeof(float);
    return (task_memory){take(space, workers->size * stride), stride, tokens};
}

static scratch scratch_of(const tile *t, size_t task) {
    panel_scratch *first = (void *)(t->memory.start + task * t->memory.stride);
    float *sums = (void *)(first + 1);
    return (scratch){first, sums, sums + t->memory.tokens * PANEL};
}

static bool gate_shares_input(const swiglu_layer *layer) {
    return has_matrix(layer, GATE) && same_input(&layer->matrices[GATE], &layer->matrices[UP]);
}

void swiglu_take_inputs(arena *space, job *work) {
    const swiglu_layer *layer = work->layer;
    for (role which = GATE; which < ROLES; which++) {
        if (which == UP && gate_shares_input(layer)) {
            work->inputs[UP] = work->inputs[GATE];
        } else if (has_matrix(layer, which)) {
            const size_t bytes =
                saturating_product(input_bytes_per_token(&layer->matrices[which]), work->tokens);
            work->inputs[which] = (input){take(space, bytes), work->tokens};
        }
    }
}

/* ---- Step 1 ---- */

static void prepare_token(const tile *t, const job *work, size_t token) {
    const swiglu_layer *layer = work->layer;
    const float *x = t->x + (work->places ? work->places[token] : token) * t->x_stride;
    const float inverse = layer->norm.weight ? inverse_rms(layer->d_in, x, layer->norm.epsilon) : 1;
    const role reader = has_matrix(layer, UP) ? UP : DOWN;
    for (size_t column = 0; column < layer->d_in; column += SLICE) {
        _Alignas(CACHE_LINE) float normalized[SLICE];
        row_copy part = {
            .rows = 1, .width = min_size(SLICE, layer->d_in - column), .from = x + column};
        if (layer->norm.weight) {
            normalize(part.width, part.from, inverse, layer->norm.weight + column, normalized);
            part.from = normalized;
        }
        put_input(&layer->matrices[reader], work->inputs[reader], token, column, part);
        if (has_matrix(layer, GATE) && !gate_shares_input(layer))
            put_input(&layer->matrices[GATE], work->inputs[GATE], token, column, part);
    }
}

/* The range counts through every job's tokens. */
static void prepare_tokens(void *arg, size_t begin, size_t end) {
    const tile *t = arg;
    const job *work = t->jobs;
    for (size_t first = 0; begin < end; begin++) {
        while (begin >= first + work->tokens) first += work++->tokens;
        prepare_token(t, work, begin - first);
    }
}

/* ---- Steps 2 and 3 ---- */

typedef struct step {
    schedule order;
    const tile *t;
    item_fn *run;
} step;

typedef struct token_range {
    size_t first, count;
} token_range;

static token_range range_of(item part, size_t tokens) {
    const size_t first = cut_start(part, part.cut, tokens);
    return (token_range){first, cut_start(part, part.cut + 1, tokens) - first};
}

/* sums = the panel times the tokens, plus the bias. */
static void project(panel weights, panel next, input in, token_range range, float *sums,
                    panel_scratch *space) {
    swiglu_multiply_panel(&(panel_product){.weights = weights,
                                           .next = next,
                                           .in = in,
                                           .token = range.first,
                                           .tokens = range.count,
                                           .sums = sums,
                                           .sums_stride = PANEL},
                          space);
    const swiglu_matrix *view = &weights.matrix->view;
    if (!view->bias) return;
    float bias[PANEL];
    for (size_t i = 0; i < weights.rows; i++)
        bias[i] = view->bias[(weights.row + i) * view->bias_stride];
    active_kernels()->scale_rows(&(row_copy){range.count, weights.rows, bias, 0, sums, PANEL}, 1,
                                 true);
}

static void write_output(const tile *t, const panel *p, token_range range, const float *sums) {
    float *y = t->y + range.first * t->y_stride + p->row;
    active_kernels()->scale_rows(&(row_copy){range.count, p->rows, sums, PANEL, y, t->y_stride},
                                 t->scale, t->accumulate);
}

static size_t hidden_panels(const job *work, size_t height) {
    return pieces(work->layer->matrices[UP].rows, height);
}

/* The job that has the index-th of all hidden panels, and the first matrix to read for it. */
static const job *find_hidden_panel(const step *s, size_t index, panel *first) {
    const job *work = s->t->jobs;
    while (index >= hidden_panels(work, s->order.height))
        index -= hidden_panels(work++, s->order.height);
    const operand *matrix = &work->layer->matrices[has_matrix(work->layer, GATE) ? GATE : UP];
    *first = whole_rows(matrix, index * s->order.height, s->order.height);
    return work;
}

static void hidden_item(const void *arg, size_t task, item now, const item *next) {
    const step *s = arg;
    const scratch space = scratch_of(s->t, task);
    panel first;
    panel after = {0};
    const job *work = find_hidden_panel(s, now.panel, &first);
    if (next) find_hidden_panel(s, next->panel, &after);
    const swiglu_layer *layer = work->layer;
    const token_range range = range_of(now, work->tokens);
    const panel up = whole_rows(&layer->matrices[UP], first.row, first.rows);

    gate_span span = {.n = range.count * PANEL, .gate = space.sums, .hidden = space.sums};
    if (has_matrix(layer, GATE)) {
        project(first, up, work->inputs[GATE], range, space.sums, space.panel);
        span.up = space.other_sums;
    }
    project(up, after, work->inputs[UP], range, span.up ? space.other_sums : space.sums,
            space.panel);
    active_kernels()->gate(&layer->act, &span);

    if (has_matrix(layer, DOWN))
        put_input(&layer->matrices[DOWN], work->inputs[DOWN], range.first, up.row,
                  (row_copy){range.count, up.rows, space.sums, PANEL, NULL, 0});
    else
        write_output(s->t, &up, range, space.sums);
}

static panel output_panel(const step *s, size_t job_index, const item *part) {
    if (!part) return (panel){0};
    return whole_rows(&s->t->jobs[job_index].layer->matrices[DOWN], part->panel * s->order.height,
                      s->order.height);
}

static void output_item(const void *arg, size_t task, item now, const item *next) {
    const step *s = arg;
    const scratch space = scratch_of(s->t, task);
    const token_range range = range_of(now, s->t->tokens);
    const panel down = output_panel(s, 0, &now);
    project(down, output_panel(s, 0, next), s->t->jobs->inputs[DOWN], range, space.sums,
            space.panel);
    write_output(s->t, &down, range, space.sums);
}

/* One task takes a panel of outputs through every job, so the sum's order is fixed. */
static void mixed_output_item(const void *arg, size_t task, item now, const item *next) {
    const step *s = arg;
    const tile *t = s->t;
    const scratch space = scratch_of(t, task);
    const panel outputs = output_panel(s, 0, &now);
    memset(space.other_sums, 0, t->tokens * PANEL * sizeof(float));
    for (size_t i = 0; i < t->job_count; i++) {
        const job *work = &t->jobs[i];
        const panel after =
            i + 1 < t->job_count ? output_panel(s, i + 1, &now) : output_panel(s, 0, next);
        project(output_panel(s, i, &now), after, work->inputs[DOWN], (token_range){0, work->tokens},
                space.sums, space.panel);
        for (size_t token = 0; token < work->tokens; token++) {
            float *total = space.other_sums + (size_t)work->places[token] * PANEL;
            active_kernels()->scale_rows(
                &(row_copy){1, outputs.rows, space.sums + token * PANEL, 0, total, 0},
                work->weights[token], true);
        }
    }
    write_output(t, &outputs, (token_range){0, t->tokens}, space.other_sums);
}

static void run_task(void *arg, size_t task) {
    step *s = arg;
    run_items(&s->order, task, s->run, s);
}

static void run_step(const tile *t, role which, item_fn *run) {
    size_t rows = 0;
    size_t work = 0;
    for (size_t i = 0; i < t->job_count; i++) {
        const operand *matrix = &t->jobs[i].layer->matrices[which];
        rows = (which == DOWN ? 0 : rows) + matrix->rows;
        work = saturating_sum(work,
                              saturating_product(matrix->rows * matrix->depth, t->jobs[i].tokens));
    }
    const size_t threads = min_size(t->workers.size, pieces(work, WORK_PER_TASK));
    step s = {.order.height = panel_height(rows, t->tokens, threads), .t = t, .run = run};
    size_t panels = which == DOWN ? pieces(rows, s.order.height) : 0;
    for (size_t i = 0; which != DOWN && i < t->job_count; i++)
        panels += hidden_panels(&t->jobs[i], s.order.height);
    plan(&s.order, panels, t->jobs->places ? 0 : t->tokens, threads);
    swiglu_run_tasks(&t->workers, s.order.tasks, run_task, &s);
}

void swiglu_run_tile(const tile *t) {
    const swiglu_layer *layer = t->jobs->layer;
    size_t tokens = 0;
    for (size_t i = 0; i < t->job_count; i++) tokens += t->jobs[i].tokens;
    swiglu_run_ranges(&t->workers, tokens, VALUES_PER_CLAIM / layer->d_in, prepare_tokens,
                      (void *)t);
    if (has_matrix(layer, UP)) run_step(t, UP, hidden_item);
    if (has_matrix(layer, DOWN))
        run_step(t, DOWN, t->jobs->places ? mixed_output_item : output_item);
}
