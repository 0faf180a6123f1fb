/* HEADS_STEP: a product with several matrices, each for its own group of x's outer dimensions.
 * DeepSeek has such weights, and so does attention without flash. */
#include "kinds.h"

bool read_heads(reading *r, const tensor *node, step *s) {
    s->term_count = 1;
    return is(node, OP_MUL_MAT) && read_term(r, node, s->terms);
}

/* A group is the neighbouring rows of x that one matrix takes. A lot is some rows of one group. */
typedef struct lots {
    const step *step;
    const tensor *x;
    size_t group_rows, lot_rows, in_group, count;
    atomic_size_t next;
} lots;

static bool run_lot(const lots *all, size_t lot, swiglu_batch threads, scratch *workspace) {
    const tensor *w = all->step->terms->matrices.weight, *y = all->step->result;
    const size_t group = lot / all->in_group, skipped = lot % all->in_group * all->lot_rows;
    const size_t matrix = group / w->ne[2] * w->ne[3] / y->ne[3] * w->ne[2] + group % w->ne[2];
    swiglu_batch batch = threads;
    batch.tokens = least(all->lot_rows, all->group_rows - skipped);
    batch.x = row_at(all->x, y, group * all->group_rows + skipped);
    batch.y = row_at(y, y, group * all->group_rows + skipped);
    return multiply_terms(all->step, matrix, batch, workspace);
}

static void run_lots(void *argument, size_t task) {
    lots *all = argument;
    resources *r = all->step->resources;
    for (size_t lot = all->next++; lot < all->count && !r->failed; lot = all->next++)
        if (!run_lot(all, lot, (swiglu_batch){.threads = 1}, &r->workspaces[task]))
            r->failed = true;
}

bool run_heads(const step *s, const tensor *given) {
    enum { MOST_LOT_ROWS = 256, LOTS_FOR_A_THREAD = 2 };
    tensor x = *given;
    if (!ggml.is_contiguous(&x) && !stage(s, &x)) return false;
    const size_t groups = s->terms->matrices.weight->ne[2] * x.ne[3];
    lots all = {.step = s, .x = &x, .group_rows = rows_of(&x) / groups, .lot_rows = MOST_LOT_ROWS};
    all.in_group = divide_up(all.group_rows, all.lot_rows);
    all.count = groups * all.in_group;
    crew *team = crew_of(s);
    if (all.count >= LOTS_FOR_A_THREAD * (size_t)team->threads) {
        run_round(team, (size_t)team->threads, run_lots, &all);
        return !s->resources->failed;
    }
    for (size_t lot = 0; lot < all.count; lot++)
        if (!run_lot(&all, lot, (swiglu_batch){ON_CREW(team)}, s->resources->workspaces))
            return false;
    return true;
}
