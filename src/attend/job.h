/* One call of attention, checked and cut into items of work.
 *
 * A query is one head of one token. A cache head's queries are numbered token by token, and are the
 * tokens of its two products. An item takes some of them, for some cache heads, along one split of
 * the rows. A long batch has one split. A short one has more, which are merged afterwards. */
#ifndef SWIGLU_ATTEND_JOB_H
#define SWIGLU_ATTEND_JOB_H

#include "base/arena.h"
#include "base/shares.h"
#include "targets/dispatch.h"

enum {
    /* Enough that widening a block costs little, and few enough for the L2 cache. */
    ITEM_QUERIES = 384,
    /* All the splits' results together are for at most so many queries. */
    MOST_SPLIT_QUERIES = 2048,
    MOST_SPLITS = 64
};

/* The keys or the values. */
typedef struct cache_side {
    const uint8_t *data;
    swiglu_type type;
    size_t width;
    size_t head_bytes, head_stride, row_stride; /* in bytes */
} cache_side;

typedef enum side_id { KEYS, VALUES, SIDES } side_id;

typedef struct row_range {
    size_t begin, end;
} row_range;

/* What each task has to itself. */
typedef struct attention_scratch {
    float *queries, *sums;          /* [ITEM_QUERIES] rows each */
    float *tops, *totals, *shrinks; /* [ITEM_QUERIES] */
    float *scores;                  /* [ITEM_QUERIES][BLOCK_ROWS] */
    float *widened[SIDES];          /* [BLOCK_ROWS] rows */
} attention_scratch;

/* One query's softmax over some rows. */
typedef struct running_softmax {
    float top, total;
    const float *sums; /* [value_width] */
} running_softmax;

typedef struct attention_job {
    swiglu_attention given; /* with its defaults filled in */
    cache_side sides[SIDES];
    size_t tokens, group; /* the heads that share a cache head */
    const float *x;
    float *y;
    size_t x_stride, y_stride;
    team workers;

    /* The plan. Of these, only item_heads and, for QUERY_LANES, item_queries follow the threads. */
    attention_method_id method;
    row_range rows; /* that any token may see, from the start of a block */
    size_t splits, split_rows;
    size_t item_heads, item_queries, tasks;

    uint8_t *scratch; /* for each task */
    size_t scratch_stride;
    /* If there are several splits: [tokens * heads][splits], and the sums that those point to. */
    running_softmax *results;
    float *result_sums;
} attention_job;

/* Rows a power of two apart would share few of the cache's sets. */
static inline size_t widened_stride(const cache_side *side) {
    return round_up(side->width, 2 * ATTENTION_UNIT) + ATTENTION_UNIT;
}

typedef struct attention_item {
    size_t head, heads;    /* of the cache */
    size_t query, queries; /* of each of those */
    size_t split;
} attention_item;

/* plan.c */
void swiglu_plan_attention(attention_job *job);
attention_scratch swiglu_take_attention_scratch(arena *space, const attention_job *job);
void swiglu_run_attention(const attention_job *job);

/* item.c */
void swiglu_attend_item(const attention_job *job, attention_item item,
                        const attention_scratch *scratch);

/* merge.c: gives y for one head of one token, from its softmax in each split. */
void swiglu_merge_splits(const attention_job *job, size_t token, size_t head,
                         const running_softmax *splits);

#endif
