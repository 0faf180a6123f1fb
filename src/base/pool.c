/* A caller posts its loop, and claims tasks from it as the workers do. So a loop finishes even if
 * no worker ever comes, as on a busy machine, inside another loop's task, or in a forked child.
 * Nothing here takes a lock, which a thread could hold while it has no CPU. */
#include "base/pool.h"

#include <stdatomic.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/arena.h"
#include "base/error.h"
#include "base/os.h"
#include "base/threads.h"

enum {
    /* A caller beyond these runs its loop alone. */
    POOL_LOOPS = 16,
    /* Longer than the gap between the rounds of a layer, and a few times the cost of waking. */
    POOL_SPIN_NANOSECONDS = 50000,
    /* Those who are woken wake others, so that no thread makes dozens of system calls. */
    POOL_WAKES_EACH = 4
};

typedef struct pool_loop {
    _Alignas(CACHE_LINE) atomic_size_t unclaimed;
    /* One more while the caller is awake, so whoever brings it to 0 has to wake the caller. */
    atomic_size_t unfinished;
    atomic_bool taken;
    /* These stay as they are while a task is unfinished, so they are read only after a claim. */
    size_t tasks;
    swiglu_task fn;
    void *arg;
    os_semaphore finished;
} pool_loop;

struct swiglu_pool {
    pool_loop loops[POOL_LOOPS];
    _Alignas(CACHE_LINE) atomic_size_t searching; /* workers that are awake and have no task */
    _Alignas(CACHE_LINE) atomic_size_t sleeping;
    atomic_bool closing;
    unsigned fork_count;
    os_semaphore wanted;
    arena memory;
    size_t open_semaphores, worker_count;
    os_thread workers[];
};

/* Returns the old count, and leaves 0 as it is. */
static size_t count_down(atomic_size_t *count) {
    size_t old = *count;
    while (old && !atomic_compare_exchange_weak(count, &old, old - 1)) continue;
    return old;
}

static bool may_spin(uint64_t since) {
    return swiglu_os_nanoseconds() - since < POOL_SPIN_NANOSECONDS;
}

static void relax_cpu(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool has_its_workers(const swiglu_pool *pool) {
    return pool->worker_count && pool->fork_count == swiglu_os_fork_count();
}

static pool_loop *loop_with_tasks(swiglu_pool *pool) {
    for (size_t i = 0; i < POOL_LOOPS; i++)
        if (pool->loops[i].unclaimed) return &pool->loops[i];
    return NULL;
}

static void wake_workers(swiglu_pool *pool) {
    if (!pool->sleeping) return;
    size_t unclaimed = 0;
    for (size_t i = 0; i < POOL_LOOPS; i++)
        unclaimed = saturating_sum(unclaimed, pool->loops[i].unclaimed);
    for (size_t i = 0; i < POOL_WAKES_EACH; i++) {
        if (pool->searching >= unclaimed || !count_down(&pool->sleeping)) return;
        pool->searching++;
        swiglu_os_wake_one(&pool->wanted);
    }
}

/* From the task that was claimed when `left` were unclaimed, until none is. Returns how many ran.
 */
static size_t run_pool_tasks(pool_loop *loop, size_t left) {
    size_t done = 0;
    for (; left; left = count_down(&loop->unclaimed), done++)
        loop->fn(loop->arg, loop->tasks - left);
    return done;
}

static void help_with_loop(swiglu_pool *pool, pool_loop *loop) {
    const size_t left = count_down(&loop->unclaimed);
    if (!left) return;
    pool->searching--;
    wake_workers(pool);
    const size_t done = run_pool_tasks(loop, left);
    pool->searching++;
    if (atomic_fetch_sub(&loop->unfinished, done) == done) swiglu_os_wake_one(&loop->finished);
}

/* A loop that was posted meanwhile may have counted on this worker, so it looks once more. */
static void sleep_until_wanted(swiglu_pool *pool) {
    pool->sleeping++;
    pool->searching--;
    if (loop_with_tasks(pool)) wake_workers(pool);
    swiglu_os_sleep_on(&pool->wanted);
}

/* A worker that shares its CPU gives it up between tasks, where nobody has to wait for it, and so
 * is seldom robbed of it in the middle of one. */
static void wait_for_a_loop(swiglu_pool *pool) {
    for (const uint64_t since = swiglu_os_nanoseconds(); may_spin(since); swiglu_os_yield())
        if (loop_with_tasks(pool)) return;
    sleep_until_wanted(pool);
}

static void *work_for_pool(void *arg) {
    swiglu_pool *pool = arg;
    pool->searching++;
    while (!pool->closing) {
        pool_loop *loop = loop_with_tasks(pool);
        if (loop)
            help_with_loop(pool, loop);
        else
            wait_for_a_loop(pool);
    }
    return NULL;
}

static pool_loop *take_free_loop(swiglu_pool *pool) {
    for (size_t i = 0; i < POOL_LOOPS; i++)
        if (!pool->loops[i].taken && !atomic_exchange(&pool->loops[i].taken, true))
            return &pool->loops[i];
    return NULL;
}

/* Sleeping frees this CPU for a worker that has lost its own in the middle of a task. */
static void wait_for_started_tasks(pool_loop *loop) {
    for (const uint64_t since = swiglu_os_nanoseconds(); loop->unfinished > 1 && may_spin(since);)
        relax_cpu();
    if (atomic_fetch_sub(&loop->unfinished, 1) > 1) swiglu_os_sleep_on(&loop->finished);
}

void swiglu_pool_run(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    pool_loop *loop = pool && n_tasks > 1 && has_its_workers(pool) ? take_free_loop(pool) : NULL;
    if (!loop) {
        for (size_t i = 0; i < n_tasks; i++) fn(arg, i);
        return;
    }
    loop->tasks = n_tasks;
    loop->fn = fn;
    loop->arg = arg;
    loop->unfinished = n_tasks + 1;
    loop->unclaimed = n_tasks - 1; /* the first is the caller's, so it finds its caches warm */
    wake_workers(pool);
    loop->unfinished -= run_pool_tasks(loop, n_tasks);
    wait_for_started_tasks(loop);
    loop->taken = false;
}

size_t swiglu_pool_threads(const swiglu_pool *pool) { return pool->worker_count + 1; }

static os_semaphore *semaphore_number(swiglu_pool *pool, size_t i) {
    return i < POOL_LOOPS ? &pool->loops[i].finished : &pool->wanted;
}

static swiglu_status start_workers(swiglu_pool *pool, size_t threads, const cpu_mask *process) {
    for (; pool->open_semaphores <= POOL_LOOPS; pool->open_semaphores++)
        if (!swiglu_os_open_semaphore(semaphore_number(pool, pool->open_semaphores)))
            return FAIL(SWIGLU_ERROR_MEMORY, "the system has no semaphore left for the pool");
    /* The workers of a pinned creator would otherwise all share its CPU. */
    cpu_mask own = {0};
    swiglu_os_add_thread_cpus(&own);
    const cpu_mask *cpus = swiglu_os_count_cpus(&own) < threads ? process : NULL;
    for (; pool->worker_count + 1 < threads; pool->worker_count++) {
        const int error =
            swiglu_os_start_thread(&pool->workers[pool->worker_count], work_for_pool, pool, cpus);
        if (error)
            return FAIL(SWIGLU_ERROR_MEMORY,
                        "threads is %zu, but the system allows only %zu (error %d): ask for fewer",
                        threads, pool->worker_count + 1, error);
    }
    return SWIGLU_OK;
}

/* Under OMP_PROC_BIND, OpenMP pins the program to its first place before it has other threads. */
static void add_openmp_places(cpu_mask *cpus) {
#ifdef _OPENMP
    int ids[SWIGLU_MAX_THREADS];
    const int places = omp_get_proc_bind() == omp_proc_bind_false ? 0 : omp_get_num_places();
    for (int place = 0; place < places; place++) {
        const int count = omp_get_place_num_procs(place);
        if (count > SWIGLU_MAX_THREADS) continue;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++) add_cpu(cpus, (size_t)ids[i]);
    }
#else
    (void)cpus;
#endif
}

swiglu_status swiglu_pool_create(int threads, swiglu_pool **pool) {
    TRY(swiglu_check_threads(threads));
    REQUIRE(pool, "pool");
    cpu_mask cpus = {0};
    swiglu_os_add_process_cpus(&cpus);
    add_openmp_places(&cpus);
    const size_t usable = min_size(swiglu_os_count_cpus(&cpus), swiglu_os_cpu_quota());
    const size_t size = or_default((size_t)threads, min_size(usable, SWIGLU_MAX_THREADS));

    arena memory;
    const size_t bytes = sizeof(swiglu_pool) + size * sizeof(os_thread);
    arena counted = {0};
    take(&counted, bytes);
    TRY(swiglu_open_arena(&memory, NULL, arena_bytes(&counted), "the pool"));
    swiglu_pool *made = take(&memory, bytes);
    *made = (swiglu_pool){.fork_count = swiglu_os_fork_count(), .memory = memory};
    const swiglu_status status = start_workers(made, size, &cpus);
    if (status == SWIGLU_OK)
        *pool = made;
    else
        swiglu_pool_destroy(made);
    return status;
}

void swiglu_pool_destroy(swiglu_pool *pool) {
    if (!pool) return;
    if (pool->fork_count == swiglu_os_fork_count()) {
        pool->closing = true;
        for (size_t i = 0; i < pool->worker_count; i++) swiglu_os_wake_one(&pool->wanted);
        for (size_t i = 0; i < pool->worker_count; i++) swiglu_os_join_thread(pool->workers[i]);
        for (size_t i = 0; i < pool->open_semaphores; i++)
            swiglu_os_close_semaphore(semaphore_number(pool, i));
    }
    const arena memory = pool->memory;
    swiglu_close_arena(&memory);
}
