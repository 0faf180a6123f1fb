#include "base/threads.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/error.h"
#include "base/fp_mode.h"
#include "base/numbers.h"
#include "base/pool.h"

swiglu_status swiglu_check_threads(int threads) {
    if (threads < 0) return BAD_ARGUMENT("threads is %d, which is negative", threads);
    if (threads > SWIGLU_MAX_THREADS)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "threads is %d, but the limit is %d", threads,
                    SWIGLU_MAX_THREADS);
    return SWIGLU_OK;
}

swiglu_status swiglu_make_team(int threads, swiglu_parallel_for parallel_for, void *pool,
                               team *out) {
    TRY(swiglu_check_threads(threads));
    if (parallel_for == swiglu_pool_run) {
        if (!pool) return BAD_ARGUMENT("parallel_for is swiglu_pool_run, but pool is null");
        if (threads == 0) threads = (int)swiglu_pool_threads(pool);
    }
    if (parallel_for && threads == 0) return BAD_ARGUMENT("parallel_for needs threads to be set");
    if (pool && !parallel_for) return BAD_ARGUMENT("pool is set, but parallel_for is null");
#ifdef _OPENMP
    if (threads == 0) threads = omp_get_max_threads();
#else
    if (!parallel_for) threads = 1;
#endif
    *out = (team){min_size((size_t)threads, SWIGLU_MAX_THREADS), parallel_for, pool};
    return SWIGLU_OK;
}

typedef struct task {
    swiglu_task fn;
    void *arg;
} task;

static void run_in_kernel_mode(void *arg, size_t index) {
    const task *work = arg;
    const fp_mode callers = fp_enter(FP_FLUSH);
    work->fn(work->arg, index);
    fp_restore(callers);
}

static void run_on_openmp(size_t threads, size_t tasks, task *work) {
#ifdef _OPENMP
    /* More threads than CPUs would spin on each other's time. The team does not shrink to the
     * number of tasks, because libgomp would end the spare threads and start them again. */
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): the pragma reads it */
    threads = min_size(threads, (size_t)omp_get_num_procs());
#pragma omp parallel num_threads((int)threads)
    {
        const size_t index = (size_t)omp_get_thread_num();
        if (index < tasks) run_in_kernel_mode(work, index);
    }
#else
    (void)threads, (void)tasks;
    run_in_kernel_mode(work, 0);
#endif
}

void swiglu_run_tasks(const team *workers, size_t most, swiglu_task fn, void *arg) {
    task work = {fn, arg};
    const size_t tasks = min_size(workers->size, most);
    if (tasks <= 1)
        run_in_kernel_mode(&work, 0);
    else if (workers->parallel_for)
        workers->parallel_for(workers->pool, tasks, run_in_kernel_mode, &work);
    else
        run_on_openmp(workers->size, tasks, &work);
}

typedef struct ranges {
    queue items;
    size_t n, grain;
    range_fn fn;
    void *arg;
} ranges;

static void run_claimed_ranges(void *arg, size_t index) {
    (void)index;
    ranges *all = arg;
    for (size_t begin; (begin = saturating_product(claim(&all->items), all->grain)) < all->n;)
        all->fn(all->arg, begin, begin + min_size(all->grain, all->n - begin));
}

void swiglu_run_ranges(const team *workers, size_t n, size_t grain, range_fn fn, void *arg) {
    ranges all = {.n = n, .grain = max_size(grain, 1), .fn = fn, .arg = arg};
    swiglu_run_tasks(workers, pieces(n, all.grain), run_claimed_ranges, &all);
}
