/* Running tasks on OpenMP or on a pool. */
#ifndef SWIGLU_BASE_THREADS_H
#define SWIGLU_BASE_THREADS_H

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

/* Calls fn(arg, i) for each i below `tasks`, in the kernels' floating-point mode. `threads` is what
 * swiglu_usable_threads gave. OpenMP may still give fewer, and the last tasks then never start. */
void swiglu_run_tasks(const team *workers, size_t threads, size_t tasks, swiglu_task fn, void *arg);

#endif
