#include "base/threads.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/error.h"
#include "base/fp_mode.h"
#include "base/numbers.h"
#include "base/os.h"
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
    const bool by_default = threads == 0;
#ifdef _OPENMP
    if (by_default) threads = omp_get_max_threads();
#else
    if (!parallel_for) threads = 1;
#endif
    *out = (team){min_size((size_t)threads, SWIGLU_MAX_THREADS), parallel_for, pool, by_default};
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

#ifdef _OPENMP

/* Only the team can tell whether its threads are pinned apart or all share the caller's CPUs. */
static size_t count_cpus_of_team(size_t threads, size_t callers_cpus) {
    cpu_mask cpus = {0};
    swiglu_os_add_process_cpus(&cpus);
    threads = min_size(threads, swiglu_os_count_cpus(&cpus));
    if (threads <= callers_cpus) return threads;
    cpus = (cpu_mask){0};
#pragma omp parallel num_threads((int)threads)
    {
        cpu_mask own = {0};
        swiglu_os_add_thread_cpus(&own);
        for (size_t i = 0; i < CPU_MASK_WORDS; i++) {
#pragma omp atomic
            cpus.words[i] |= own.words[i];
        }
    }
    return min_size(threads, swiglu_os_count_cpus(&cpus));
}

/* More threads than CPUs would spin on each other's time. */
static size_t threads_with_a_cpu(size_t threads) {
    enum { LIFE_OVER_COST = 200 }; /* so that counting again takes half a percent of the time */
    static _Thread_local struct {
        size_t callers_cpus, threads, cpus;
        uint64_t expiry;
    } known;
    const size_t callers_cpus = (size_t)omp_get_num_procs();
    if (threads <= callers_cpus) return threads;
    const uint64_t start = swiglu_os_nanoseconds();
    if (callers_cpus != known.callers_cpus || threads > known.threads || start > known.expiry) {
        known.callers_cpus = callers_cpus;
        known.threads = threads;
        known.cpus = count_cpus_of_team(threads, callers_cpus);
        known.expiry = start + LIFE_OVER_COST * (swiglu_os_nanoseconds() - start);
    }
    return min_size(threads, known.cpus);
}

size_t swiglu_usable_threads(const team *workers) {
    if (workers->parallel_for) return workers->size;
    /* After a fork, libgomp waits for ever for the threads that its parent had. */
    if (swiglu_os_lost_threads() || omp_get_active_level() >= omp_get_max_active_levels()) return 1;
    return threads_with_a_cpu(
        min_size(workers->size, workers->by_default ? swiglu_os_cpu_quota() : SIZE_MAX));
}

/* The team does not shrink to the number of tasks, because libgomp would end the spare threads and
 * start them again. */
static void run_on_openmp(size_t threads, size_t tasks, task *work) {
#pragma omp parallel num_threads((int)threads)
    {
        const size_t index = (size_t)omp_get_thread_num();
        if (index < tasks) run_in_kernel_mode(work, index);
    }
}

#else

size_t swiglu_usable_threads(const team *workers) { return workers->size; }

static void run_on_openmp(size_t threads, size_t tasks, task *work) {
    (void)threads;
    (void)tasks;
    run_in_kernel_mode(work, 0);
}

#endif

void swiglu_run_tasks(const team *workers, size_t threads, size_t tasks, swiglu_task fn,
                      void *arg) {
    task work = {fn, arg};
    if (tasks <= 1)
        run_in_kernel_mode(&work, 0);
    else if (workers->parallel_for)
        workers->parallel_for(workers->pool, tasks, run_in_kernel_mode, &work);
    else
        run_on_openmp(threads, tasks, &work);
}
