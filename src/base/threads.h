/* Running tasks on OpenMP or on a pool. */
#ifndef SWIGLU_BASE_THREADS_H
#define SWIGLU_BASE_THREADS_H

#include <stdatomic.h>

#include "swiglu.h"

typedef struct team {
    size_t size; /* at least 1; scratch memory is counted for this many tasks */
    swiglu_parallel_for parallel_for;
    void *pool;
    bool by_default; /* the caller named no number, so a CPU quota limits how many tasks run */
} team;

swiglu_status swiglu_check_threads(int threads);

/* Checks the three thread fields that public structs share. */
swiglu_status swiglu_make_team(int threads, swiglu_parallel_for parallel_for, void *pool,
                               team *out);

/* How many of the team's threads can run at once, here and now. The size itself never depends on
 * where a call is made, so that a workspace can be sized in one place and used in another. */
size_t swiglu_usable_threads(const team *workers);

/* Calls fn(arg, i) for a few i below both the team's size and `most`, at least once, each in the
 * kernels' floating-point mode. How many is not known beforehand: tasks claim their work from a
 * queue, which also evens out unequal cores. */
void swiglu_run_tasks(const team *workers, size_t most, swiglu_task fn, void *arg);

/* Hands out 0, 1, 2, ... On its own cache line, as every task writes to it. */
typedef struct queue {
    _Alignas(64) atomic_size_t next;
} queue;

static inline size_t claim(queue *items) {
    return atomic_fetch_add_explicit(&items->next, 1, memory_order_relaxed);
}

/* Element-wise work that pays for waking a thread: about ten microseconds. */
enum { VALUES_PER_CLAIM = 32768 };

/* Calls fn(arg, begin, end) on pieces of [0, n) of `grain` each, or less at the end. */
typedef void (*range_fn)(void *arg, size_t begin, size_t end);
void swiglu_run_ranges(const team *workers, size_t n, size_t grain, range_fn fn, void *arg);

#endif
