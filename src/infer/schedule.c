#include "infer/schedule.h"

enum {
    /* Weights times tokens that pay for a round, and for each task in it. */
    WORK_PER_ROUND = 1 << 16,
    WORK_PER_TASK = 1 << 15,
    /* Tasks finish together if no late item is more than this part of a task's share. */
    CUTS_OF_A_SHARE = 4
};

/* A piece is a panel for all of its job's tokens, or for a range of a crowded expert's. Each piece
 * is `cuts` items of work, which are ranges of its tokens. */
typedef struct round_plan {
    const token_tile *t;
    role which;
    item_fn *fn;
    size_t height; /* of a panel */
    size_t piece_count, cuts;
    size_t fewest_tokens; /* in a cut */
    size_t load;          /* panels times tokens */
    bool is_tall;         /* nothing is cut by tokens, and neighbouring panels are taken together */
} round_plan;

static bool adds_experts(const round_plan *plan) { return plan->t->mixes && plan->which == DOWN; }

static size_t panels_of_job(const round_plan *plan, const layer_job *work) {
    return pieces(work->layer->matrices[plan->which].rows, plan->height);
}

static size_t useful_threads(const token_tile *t, role which) {
    size_t work = 0;
    for (size_t i = 0; i < t->job_count; i++) {
        const operand *matrix = &t->jobs[i].layer->matrices[which];
        work = saturating_sum(work,
                              saturating_product(matrix->rows * matrix->depth, t->jobs[i].tokens));
    }
    return work <= WORK_PER_ROUND ? 1 : min_size(t->workers.size, pieces(work, WORK_PER_TASK));
}

/* A panel of hidden values is stored on its own, so it must be whole units of down's input. */
static size_t lowest_height(const token_tile *t, role which) {
    size_t height = STRIP;
    for (size_t i = 0; which == UP && i < t->job_count; i++)
        if (multiplies_by(&t->jobs[i], DOWN))
            height = max_size(height, t->jobs[i].inputs[DOWN].arithmetic->unit_columns);
    return height;
}

static size_t fewest_tokens_in_cut(const token_tile *t, role which) {
    size_t fewest = FEWEST_TOKENS_IN_CUT;
    for (size_t i = 0; i < t->job_count; i++)
        fewest = max_size(fewest, t->jobs[i].inputs[which].arithmetic->tokens_per_widening);
    return fewest;
}

static size_t load_of_job(const round_plan *plan, const layer_job *work) {
    return panels_of_job(plan, work) * work->tokens;
}

/* Numbers the jobs' pieces. An expert that many tokens chose could hold up the round, so it is cut
 * finer than the others. */
static void number_pieces(round_plan *plan, size_t threads) {
    const token_tile *t = plan->t;
    plan->load = 0;
    for (size_t i = 0; i < t->job_count; i++) plan->load += load_of_job(plan, &t->jobs[i]);
    const size_t tokens_in_piece =
        t->mixes && threads > 1
            ? max_size(plan->fewest_tokens, plan->load / threads / CUTS_OF_A_SHARE)
            : t->tokens;
    plan->piece_count = 0;
    for (layer_job *work = t->jobs; work < t->jobs + t->job_count; work++) {
        work->first_piece = plan->piece_count;
        work->token_ranges = max_size(1, work->tokens / tokens_in_piece);
        plan->piece_count += panels_of_job(plan, work) * work->token_ranges;
    }
}

/* Plans for the plan's height. Returns whether equal items then keep the threads busy for at least
 * three quarters of the round. */
static bool plan_items(round_plan *plan, size_t threads) {
    if (adds_experts(plan))
        plan->piece_count = pieces(plan->t->outputs->width, plan->height);
    else
        number_pieces(plan, threads);
    const size_t count = plan->piece_count;
    const size_t wanted = max_size(CUTS_OF_A_SHARE, pieces(2 * threads, count));
    plan->cuts = threads == 1 || plan->t->mixes
                     ? 1
                     : max_size(1, min_size(plan->t->tokens / plan->fewest_tokens, wanted));
    return 4 * count * plan->cuts >= 3 * round_up(count * plan->cuts, threads);
}

/* An expert's panel costs as many tokens as chose it, so ranges of equal cost differ in length. */
static size_t first_expert_piece(const void *arg, size_t range, size_t ranges) {
    const round_plan *plan = arg;
    size_t before = (size_t)((uint64_t)plan->load * range / ranges);
    const layer_job *work = plan->t->jobs;
    for (; before >= load_of_job(plan, work); work++) before -= load_of_job(plan, work);
    return work->first_piece + (size_t)((uint64_t)before * work->token_ranges / work->tokens);
}

static size_t job_of_piece(const token_tile *t, size_t piece) {
    size_t low = 0;
    for (size_t high = t->job_count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        *(t->jobs[middle].first_piece <= piece ? &low : &high) = middle;
    }
    return low;
}

/* Leaves an item the given ones of `cuts` equal ranges of its tokens. */
static void narrow_to_cuts(round_item *item, size_t first_cut, size_t count, size_t cuts) {
    const size_t first = item->tokens * first_cut / cuts;
    item->token += first;
    item->tokens = item->tokens * (first_cut + count) / cuts - first;
}

/* Gives the first item of a range, and removes it. A tall item ends where its job does. */
static round_item take_item(const round_plan *plan, item_range *range) {
    const token_tile *t = plan->t;
    size_t piece = range->begin / plan->cuts;
    const size_t count = range->end - range->begin;
    round_item item = {.row = piece * plan->height, .tokens = t->tokens};
    size_t rows = adds_experts(plan) ? t->outputs->width : 0;
    if (!adds_experts(plan)) {
        item.job = job_of_piece(t, piece);
        const layer_job *work = &t->jobs[item.job];
        piece -= work->first_piece;
        rows = work->layer->matrices[plan->which].rows;
        item.row = piece * plan->height;
        item.tokens = work->tokens;
        if (work->token_ranges > 1) {
            item.row = piece / work->token_ranges * plan->height;
            narrow_to_cuts(&item, piece % work->token_ranges, 1, work->token_ranges);
        }
    }
    item.rows = min_size(plan->is_tall ? count * PANEL : plan->height, rows - item.row);
    if (plan->cuts > 1) narrow_to_cuts(&item, range->begin % plan->cuts, count, plan->cuts);
    range->begin += plan->is_tall ? pieces(item.rows, PANEL) : count;
    return item;
}

static void do_round_share(void *arg, size_t task, item_range now, item_range next) {
    const round_plan *plan = arg;
    while (now.begin < now.end) {
        const round_item item = take_item(plan, &now);
        item_range later = now.begin < now.end ? now : next;
        const bool has_next = later.begin < later.end;
        const round_item ahead = has_next ? take_item(plan, &later) : item;
        plan->fn(plan->t, task, &item, has_next ? &ahead : NULL);
    }
}

void swiglu_run_round(const token_tile *t, role which, item_fn *fn) {
    const size_t threads = useful_threads(t, which);
    round_plan plan = {.t = t,
                       .which = which,
                       .fn = fn,
                       .height = PANEL,
                       .fewest_tokens = fewest_tokens_in_cut(t, which)};
    /* Low panels read the input more often, so they are for when threads would be idle. */
    while (!plan_items(&plan, threads) && plan.height > lowest_height(t, which)) plan.height /= 2;
    plan.is_tall =
        plan.height == PANEL &&
        t->tokens <= (t->mixes ? TALL_MIXTURE_TOKENS : active_tuning()->most_tokens[TALL_LIMIT]);
    const size_t panels = min_size(MOST_ITEM_PANELS, t->memory.tokens / t->tokens);
    const work_list work = {plan.piece_count * plan.cuts, threads,
                            .piece_items = plan.is_tall ? panels : plan.cuts,
                            .range_begin = t->mixes && which == UP ? first_expert_piece : NULL};
    swiglu_share_out(&t->workers, work, do_round_share, &plan);
}
