/* The one way in which work is shared out among tasks.
 *
 * Each task has a home range of neighbouring items, and goes through it from the front. So it reads
 * one long stream of weights, and the same one in every call. Only when its own range is done does
 * it take items from the back of the others'. No task waits for another: one that is slow or never
 * starts just does less. */
#ifndef SWIGLU_BASE_SHARES_H
#define SWIGLU_BASE_SHARES_H

#include "base/threads.h"

typedef struct work_list {
    size_t items; /* fewer than 2^32 */
    size_t most_tasks;
    /* Optional. Each so many items make a piece, which is cheaper to do at once. A task never takes
     * more than half of what is left of a range, so that the tasks finish together. */
    size_t piece_items;
    /* Optional, for items of unequal cost: where the given one of so many ranges begins. */
    size_t (*range_begin)(const void *arg, size_t range, size_t ranges);
} work_list;

/* The items from `begin` to `end`, all of one piece. */
typedef struct item_range {
    size_t begin, end;
} item_range;

/* `next` is what the task will do after this unless another takes it first, and may be empty. */
typedef void share_fn(void *arg, size_t task, item_range now, item_range next);

/* Gives every item to `fn` once, in one fork and join. */
void swiglu_share_out(const team *workers, work_list work, share_fn *fn, void *arg);

/* Element-wise work that pays for waking a thread: about ten microseconds. */
enum { VALUES_PER_CLAIM = 32768 };

/* The same for fn(arg, begin, end), on items of [0, n) of `grain` each, or less at the end. */
typedef void (*range_fn)(void *arg, size_t begin, size_t end);
void swiglu_run_ranges(const team *workers, size_t n, size_t grain, range_fn fn, void *arg);

#endif
