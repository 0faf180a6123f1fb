/* What a task does with each item of a round: its panels' products, and where their sums go. */
#include "infer/schedule.h"

typedef struct task_scratch {
    panel_scratch *panel;
    float *sums, *other_sums; /* each [panels][tokens][PANEL] */
} task_scratch;

static task_scratch scratch_of_task(const token_tile *t, size_t task) {
    panel_scratch *first = panel_scratch_of_task(t, task);
    const size_t gap = ARENA_GAP / sizeof(float);
    float *sums = (float *)(first + 1) + gap;
    return (task_scratch){first, sums, sums + t->memory.tokens * PANEL + gap};
}

/* The item's one panel that starts `done` rows into it. */
static round_item one_panel_of(const round_item *item, size_t done) {
    round_item own = *item;
    own.row += done;
    own.rows = min_size(PANEL, item->rows - done);
    return own;
}

/* The first panel of an item, which may be null. */
static panel panel_of_item(const token_tile *t, const round_item *item, role which) {
    if (!item) return (panel){0};
    return whole_rows(&t->jobs[item->job].layer->matrices[which], item->row,
                      min_size(PANEL, item->rows));
}

/* None if the next panel is another job's. */
static expansion_rows next_expansion(const layer_job *work, const panel *next) {
    for (role which = GATE; which < ROLES; which++)
        if (next->matrix == &work->layer->matrices[which] && adapter_of(work, which))
            return expansion_for(adapter_of(work, which), next);
    return (expansion_rows){0};
}

/* sums = scale * (the item's panel times its tokens) + the adapter's share + bias. Every product
 * goes through here. */
static void project_panel(const token_tile *t, const round_item *item, role which, panel next,
                          float *sums, panel_scratch *space) {
    const layer_job *work = &t->jobs[item->job];
    const panel weights = panel_of_item(t, item, which);
    swiglu_multiply_panel(&(panel_product){.weights = weights,
                                           .next = next,
                                           .in = work->inputs[which],
                                           .token = item->token,
                                           .tokens = item->tokens,
                                           .sums = sums,
                                           .sums_stride = PANEL},
                          space);
    const swiglu_matrix *view = &weights.matrix->view;
    if (is_set(view->scale))
        active_kernels()->scale_rows(
            &(row_copy){item->tokens, item->rows, sums, PANEL, sums, PANEL}, view->scale, false);
    const low_rank *adapter = adapter_of(work, which);
    if (adapter)
        swiglu_add_expansion(expansion_for(adapter, &weights), next_expansion(work, &next),
                             adapter->shrunk, item->token, item->tokens, sums, space);
    if (!view->bias) return;
    float bias[PANEL];
    for (size_t i = 0; i < item->rows; i++)
        bias[i] = view->bias[(item->row + i) * view->bias_stride];
    active_kernels()->scale_rows(&(row_copy){item->tokens, item->rows, bias, 0, sums, PANEL}, 1,
                                 true);
}

static void project_item(const token_tile *t, const round_item *item, role which, panel next,
                         float *sums, panel_scratch *space) {
    for (size_t done = 0; done < item->rows; done += PANEL) {
        const round_item own = one_panel_of(item, done);
        const bool is_last = done + PANEL >= item->rows;
        const round_item after = one_panel_of(item, is_last ? done : done + PANEL);
        project_panel(t, &own, which, is_last ? next : panel_of_item(t, &after, which),
                      sums + done * item->tokens, space);
    }
}

/* to[token][row] (+)= scale * the item's sums. */
static void copy_item(const round_item *item, const float *sums, float *to, size_t stride,
                      float scale, bool add) {
    for (size_t done = 0; done < item->rows; done += PANEL) {
        const row_copy rows = {item->tokens,
                               one_panel_of(item, done).rows,
                               sums + done * item->tokens,
                               PANEL,
                               to + done,
                               stride};
        active_kernels()->scale_rows(&rows, scale, add);
    }
}

static void write_item(const token_tile *t, const round_item *item, const float *sums) {
    const output_rows *out = &t->outputs[item->job];
    float *y = out->y + (t->first + item->token) * out->stride + item->row;
    copy_item(item, sums, y, out->stride, t->scale, t->accumulate);
}

static void keep_projection(const token_tile *t, const round_item *item, size_t column,
                            const float *sums) {
    if (!t->projections) return;
    const size_t width = projections_width(t->jobs->layer);
    copy_item(item, sums, t->projections + item->token * width + column + item->row, width, 1,
              false);
}

/* Leaves the gate values in the task's sums and the up values in its other sums. A plain layer's up
 * values take the gate's place. */
static void projections_item(const token_tile *t, size_t task, const round_item *now,
                             const round_item *next) {
    const task_scratch space = scratch_of_task(t, task);
    const swiglu_layer *layer = t->jobs[now->job].layer;
    const bool gate_is_next = next && has_matrix(t->jobs[next->job].layer, GATE);
    float *up = space.sums;
    if (has_matrix(layer, GATE)) {
        project_item(t, now, GATE, panel_of_item(t, now, UP), space.sums, space.panel);
        keep_projection(t, now, 0, space.sums);
        up = space.other_sums;
    }
    project_item(t, now, UP, panel_of_item(t, next, gate_is_next ? GATE : UP), up, space.panel);
    keep_projection(t, now, layer->matrices[GATE].rows, up);
}

static void hidden_item(const token_tile *t, size_t task, const round_item *now,
                        const round_item *next) {
    const task_scratch space = scratch_of_task(t, task);
    const layer_job *work = &t->jobs[now->job];
    const swiglu_layer *layer = work->layer;
    projections_item(t, task, now, next);
    active_kernels()->gate(&layer->act,
                           &(gate_span){.n = now->tokens * round_up(now->rows, PANEL),
                                        .gate = space.sums,
                                        .up = has_matrix(layer, GATE) ? space.other_sums : NULL,
                                        .hidden = space.sums});
    if (!has_matrix(layer, DOWN)) {
        write_item(t, now, space.sums);
        return;
    }
    for (size_t done = 0; done < now->rows; done += PANEL) {
        const round_item own = one_panel_of(now, done);
        const row_copy hidden = {own.tokens, own.rows, space.sums + done * own.tokens,
                                 PANEL,      NULL,     0};
        put_input(&layer->matrices[DOWN], work->inputs[DOWN], own.token, own.row, hidden);
        put_adapter_input(work, DOWN, own.token, own.row, hidden);
    }
}

static void output_item(const token_tile *t, size_t task, const round_item *now,
                        const round_item *next) {
    const task_scratch space = scratch_of_task(t, task);
    project_item(t, now, DOWN, panel_of_item(t, next, DOWN), space.sums, space.panel);
    write_item(t, now, space.sums);
}

/* One task takes its outputs through every expert, so the sum's order is fixed. */
static void mixed_output_item(const token_tile *t, size_t task, const round_item *now,
                              const round_item *next) {
    const task_scratch space = scratch_of_task(t, task);
    memset(space.other_sums, 0, t->tokens * round_up(now->rows, PANEL) * sizeof(float));
    for (size_t i = 0; i < t->job_count; i++) {
        const layer_job *work = &t->jobs[i];
        const round_item own = {i, now->row, now->rows, 0, work->tokens};
        const round_item following = {.job = i + 1, .row = now->row, .rows = now->rows};
        project_item(t, &own, DOWN,
                     panel_of_item(t, i + 1 < t->job_count ? &following : next, DOWN), space.sums,
                     space.panel);
        for (size_t token = 0; token < work->tokens; token++) {
            const row_copy panels = {pieces(now->rows, PANEL),
                                     min_size(now->rows, PANEL),
                                     space.sums + token * PANEL,
                                     work->tokens * PANEL,
                                     space.other_sums + (size_t)work->places[token] * PANEL,
                                     t->tokens * PANEL};
            active_kernels()->scale_rows(&panels, work->weights[token], true);
        }
    }
    write_item(t, now, space.other_sums);
}

void swiglu_compute_projections(const token_tile *t) {
    swiglu_shrink_inputs(t, GATE, UP);
    swiglu_run_round(t, UP, projections_item);
}

void swiglu_compute_hidden(const token_tile *t) {
    swiglu_shrink_inputs(t, GATE, UP);
    swiglu_run_round(t, UP, hidden_item);
}

void swiglu_compute_outputs(const token_tile *t) {
    swiglu_shrink_inputs(t, DOWN, DOWN);
    swiglu_run_round(t, DOWN, t->mixes ? mixed_output_item : output_item);
}
