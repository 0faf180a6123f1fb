/* Cutting attention into items, and sharing them out. */
#include "attend/sight.h"

enum {
    /* Multiply-adds that pay for a task. */
    ATTENTION_WORK_PER_TASK = 1 << 16,
    ITEMS_FOR_A_TASK = 4
};

attention_scratch swiglu_take_attention_scratch(arena *space, const attention_job *job) {
    const size_t bytes = ITEM_QUERIES * sizeof(float);
    attention_scratch own;
    own.queries = take(space, bytes * round_up(job->sides[KEYS].width, ATTENTION_UNIT));
    own.sums = take(space, bytes * round_up(job->sides[VALUES].width, ATTENTION_UNIT));
    own.tops = take(space, bytes);
    own.totals = take(space, bytes);
    own.shrinks = take(space, bytes);
    own.scores = take(space, bytes * BLOCK_ROWS);
    for (side_id side = KEYS; side < SIDES; side++)
        own.widened[side] =
            take(space, BLOCK_ROWS * widened_stride(&job->sides[side]) * sizeof(float));
    return own;
}

static size_t queries_of_head(const attention_job *job) { return job->tokens * job->group; }

/* Queries in lanes must fill most of their vectors, and meet enough rows to pay for their
 * transposition. */
static attention_method_id choose_method(const attention_job *job) {
    enum { FEWEST_ROWS = 32 };
    const size_t queries = queries_of_head(job), lanes = active_kernels()->attention->lanes;
    const format keys = format_of(job->sides[KEYS].type); /* quantised ones are widened only once */
    const bool fills =
        queries + is_quantised(&keys) > lanes && 4 * queries >= 3 * round_up(queries, lanes);
    return fills && job->rows.end - job->rows.begin >= FEWEST_ROWS ? QUERY_LANES : COLUMN_LANES;
}

/* The splits change the bits, so they follow only from the sizes. A lone cache head gets shorter
 * ones, as it has less else to share out. */
static void split_rows(attention_job *job) {
    const size_t rows = job->rows.end - job->rows.begin;
    const size_t shortest = (job->given.cache_heads > 1 ? 4 : 2) * (size_t)BLOCK_ROWS;
    const size_t most =
        min_size(MOST_SPLITS, MOST_SPLIT_QUERIES / (job->tokens * job->given.heads));
    job->split_rows = max_size(shortest, round_up(pieces(rows, max_size(most, 1)), BLOCK_ROWS));
    job->splits = max_size(1, pieces(rows, job->split_rows));
}

static size_t count_items(const attention_job *job) {
    return job->splits * pieces(job->given.cache_heads, job->item_heads) *
           pieces(queries_of_head(job), job->item_queries);
}

/* An item that has all the heads reads whole rows, as one stream. It gets smaller only while tasks
 * would be idle. */
static void size_items(attention_job *job) {
    const size_t tile = LANE_TILE_VECTORS * active_kernels()->attention->lanes;
    const size_t queries = queries_of_head(job),
                 wanted = job->tasks > 1 ? ITEMS_FOR_A_TASK * job->tasks : 1;
    job->item_queries =
        min_size(queries, job->method == QUERY_LANES ? ITEM_QUERIES : ITEM_QUERIES / 4);
    const size_t room = job->method == QUERY_LANES ? round_up(job->item_queries, ATTENTION_UNIT)
                                                   : job->item_queries;
    job->item_heads = even_piece(job->given.cache_heads, ITEM_QUERIES / room);
    while (count_items(job) < wanted && job->item_heads > 1)
        job->item_heads = pieces(job->item_heads, 2);
    while (count_items(job) < wanted && job->method == QUERY_LANES && job->item_queries > tile)
        job->item_queries = round_up(pieces(job->item_queries, 2), tile);
}

void swiglu_plan_attention(attention_job *job) {
    const swiglu_attention *a = &job->given;
    job->rows = rows_in_sight(job, 0, job->tokens - 1);
    job->rows.begin -= job->rows.begin % BLOCK_ROWS;
    job->method = choose_method(job);
    split_rows(job);
    const size_t for_a_row = job->tokens * a->heads * (a->key_width + a->value_width);
    const size_t work =
        saturating_product(for_a_row, job->rows.end - job->rows.begin + ATTENTION_UNIT);
    job->tasks = min_size(job->workers.size, pieces(work, ATTENTION_WORK_PER_TASK));
    size_items(job);
}

/* Neighbouring items are neighbouring splits, so that a task's stream goes on. */
static void do_attention_share(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    const attention_job *job = arg;
    const size_t queries = queries_of_head(job), tiles = pieces(queries, job->item_queries);
    const attention_scratch scratch = swiglu_take_attention_scratch(
        &(arena){.base = job->scratch + task * job->scratch_stride}, job);
    const size_t tile = now.begin / job->splits;
    attention_item item = {.head = tile / tiles * job->item_heads,
                           .query = tile % tiles * job->item_queries,
                           .split = now.begin % job->splits};
    item.heads = min_size(job->item_heads, job->given.cache_heads - item.head);
    item.queries = min_size(job->item_queries, queries - item.query);
    swiglu_attend_item(job, item, &scratch);
}

static void merge_queries(void *arg, size_t begin, size_t end) {
    const attention_job *job = arg;
    for (size_t i = begin; i < end; i++)
        swiglu_merge_splits(job, i / job->given.heads, i % job->given.heads,
                            job->results + i * job->splits);
}

void swiglu_run_attention(const attention_job *job) {
    const work_list work = {.items = count_items(job), .most_tasks = job->tasks};
    swiglu_share_out(&job->workers, work, do_attention_share, (void *)job);
    if (job->splits == 1) return;
    const size_t grain = VALUES_PER_CLAIM / 2 / (job->splits * job->sides[VALUES].width);
    swiglu_run_ranges(&job->workers, job->tokens * job->given.heads, grain, merge_queries,
                      (void *)job);
}
