/* Cutting a round of products into items, and sharing them among tasks. Rows and tokens are cut,
 * and never the depth, so no sum depends on the threads. */
#ifndef SWIGLU_INFER_SCHEDULE_H
#define SWIGLU_INFER_SCHEDULE_H

#include "infer/tile.h"

enum {
    /* This many tokens pay for reading a panel again. */
    FEWEST_TOKENS_IN_CUT = 32,
    /* Up to here no expert's tokens are cut, so an item can take neighbouring panels. */
    TALL_MIXTURE_TOKENS = 2 * FEWEST_TOKENS_IN_CUT - 1
};

/* Some rows of one job's matrix, for some of that job's tokens. Where experts are added up, it is
 * those rows of every job, for all of the tile's tokens, and `job` is 0. The rows may be
 * several panels, if the sums of all of them fit a task's memory. */
typedef struct round_item {
    size_t job;
    size_t row, rows;
    size_t token, tokens;
} round_item;

/* `next` is what the task does after this, to be prefetched, or null if that is not known. */
typedef void item_fn(const token_tile *t, size_t task, const round_item *now,
                     const round_item *next);

/* Calls `fn` on items that cover each job's UP or DOWN matrix, in one fork and join. */
void swiglu_run_round(const token_tile *t, role which, item_fn *fn);

#endif
