/* Which rows each token sees. */
#ifndef SWIGLU_ATTEND_SIGHT_H
#define SWIGLU_ATTEND_SIGHT_H

#include "attend/job.h"

/* What causality and the window leave to some tokens, both included. */
static inline row_range rows_in_sight(const attention_job *job, size_t first_token,
                                      size_t last_token) {
    const swiglu_attention *a = &job->given;
    if (!a->causal) return (row_range){.end = a->rows};
    const size_t after_first = job->tokens - 1 - first_token,
                 after_last = job->tokens - 1 - last_token;
    const size_t first_end = a->rows - min_size(a->rows, after_first);
    return (row_range){.begin = a->window ? first_end - min_size(first_end, a->window) : 0,
                       .end = a->rows - min_size(a->rows, after_last)};
}

/* One block of rows, as an item's tokens see it. Kernels get only the rows that any of them sees.
 */
typedef struct block_sight {
    size_t first_row, first_token;
    uint64_t any, all;               /* a bit for each row that any token sees, and that all do */
    uint64_t of_token[ITEM_QUERIES]; /* likewise */
    bool has_bias;                   /* the mask adds something to a score that is seen */
    size_t count;
    uint8_t places[BLOCK_ROWS]; /* of those rows in the block */
    const uint8_t *rows[SIDES][BLOCK_ROWS];
} block_sight;

/* Gives false if nobody sees anything. */
bool swiglu_look_at_block(const attention_job *job, attention_item item, size_t first_row,
                          block_sight *sight);

/* Whether any of some queries sees a row. */
bool swiglu_queries_see(const attention_job *job, const block_sight *sight, size_t query,
                        size_t count);

/* Adds the mask to some queries' scores, and replaces the hidden ones, which may be NaN. */
void swiglu_mask_scores(const attention_job *job, const block_sight *sight, size_t query,
                        size_t count, float *scores, size_t query_step, size_t row_step);

#endif
