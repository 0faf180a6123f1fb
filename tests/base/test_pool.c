/* The library's own pool. A lost wake-up shows as a hang, which the alarm in main ends. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "support/cases.h"
#include "support/process.h"

enum { THREADS = 7, D = 128, TOKENS = 9 };

static swiglu_pool *pool;
static atomic_int failures;

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL); }

static void open_pool(int threads) {
    failures = 0;
    assert_ok(swiglu_pool_create(threads, &pool));
}

static void close_pool(void) {
    swiglu_pool_destroy(pool);
    assert_int_equal(failures, 0);
}

/* Not atomic, so that ThreadSanitizer checks that the pool orders it. */
static void count_visit(void *visits, size_t index) { ((int *)visits)[index]++; }

static void run_each_task_once(void *unused, size_t tasks) {
    (void)unused;
    int visits[1001] = {0};
    swiglu_pool_run(pool, tasks, count_visit, visits);
    for (size_t i = 0; i <= tasks; i++) failures += visits[i] != (i < tasks);
}

TEST(every_task_runs_once) {
    for (int threads = 0; threads <= 4; threads++) {
        open_pool(threads);
        for (size_t tasks = 0; tasks <= 1000; tasks += 1 + tasks / 8)
            run_each_task_once(NULL, tasks);
        close_pool();
    }
    pool = NULL;
    run_each_task_once(NULL, 5);
    close_pool();
}

typedef struct meeting {
    size_t size;
    atomic_size_t arrived;
    void (*visit)(size_t index);
} meeting;

static void attend(void *arg, size_t index) {
    meeting *m = arg;
    for (m->arrived++; m->arrived < m->size;) nap();
    m->visit(index);
}

/* Calls `visit` on that many threads at once. Index 0 is the caller's. */
static void meet(size_t size, void (*visit)(size_t index)) {
    swiglu_pool_run(pool, size, attend, &(meeting){.size = size, .visit = visit});
}

static void outlast_the_caller(size_t index) {
    if (index) nap();
}

TEST(sleeping_workers_all_wake_and_so_does_the_caller) {
    open_pool(THREADS);
    for (int round = 0; round < 20; round++) {
        if (round % 2) nap();
        meet(THREADS, outlast_the_caller);
    }
    close_pool();
}

static atomic_bool caller_finished;

static void hold_the_worker(size_t index) {
    while (index && !caller_finished) nap();
    if (index) return;
    run_each_task_once(NULL, 50);
    caller_finished = true;
}

TEST(a_loop_finishes_while_no_worker_is_free) {
    open_pool(2);
    meet(2, hold_the_worker);
    close_pool();
}

static void nest(void *depth, size_t index) {
    run_each_task_once(NULL, 3);
    if (index == 0 && *(int *)depth) swiglu_pool_run(pool, 2, nest, &(int){*(int *)depth - 1});
}

static void *keep_nesting(void *unused) {
    for (int round = 0; round < 20; round++) swiglu_pool_run(pool, 5, nest, &(int){round});
    return unused;
}

TEST(many_callers_nest_deeper_than_the_pool_has_room_for) {
    pthread_t callers[5];
    open_pool(3);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i], NULL, keep_nesting, NULL), 0);
    for (size_t i = 0; i < COUNT(callers); i++) pthread_join(callers[i], NULL);
    close_pool();
}

static swiglu_layer *layer;
static swiglu_batch alone;

static void match_one_thread(void *unused, size_t threads) {
    (void)unused;
    float y[TOKENS * D];
    const swiglu_batch batch = {.tokens = TOKENS,
                                .x = alone.x,
                                .y = y,
                                .threads = (int)threads,
                                .parallel_for = swiglu_pool_run,
                                .pool = pool};
    failures += swiglu_layer_run(layer, &batch) != SWIGLU_OK || memcmp(y, alone.y, sizeof y) != 0;
}

static bool use_and_destroy_the_pool(void) {
    match_one_thread(NULL, 0);
    swiglu_pool_destroy(pool);
    return failures == 0;
}

TEST(a_layer_runs_on_it_from_its_own_tasks_and_in_a_forked_child) {
    const layer_case c = uniform_layer(SWIGLU_Q4_0, D, 512, (layer_mode){true, true});
    const swiglu_layer_desc desc = random_layer_desc(&c);
    layer = create_layer(&c.config, &desc);
    alone = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
    assert_ok(swiglu_layer_run(layer, &alone));
    open_pool(3);
    swiglu_pool_run(pool, 6, match_one_thread, NULL);
    if (CAN_FORK) assert_true(holds_in_a_child(use_and_destroy_the_pool));
    meet(3, outlast_the_caller);

    size_t of_all = 0, of_three = 0;
    swiglu_batch batch = {.tokens = TOKENS, .parallel_for = swiglu_pool_run, .pool = pool};
    assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &of_all));
    batch.threads = 3;
    assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &of_three));
    assert_int_equal(of_all, of_three);
    batch.pool = NULL;
    assert_refused(swiglu_layer_workspace_bytes(layer, &batch, &of_all), SWIGLU_ERROR_ARGUMENT,
                   "pool null");
    close_pool();
    swiglu_layer_destroy(layer);
}

#ifdef _WIN32 /* whose threads inherit neither */
TEST(workers_take_neither_the_programs_signals_nor_their_creators_pinning) { skip(); }
#else
static size_t all_cpus;

static void check_cpus_and_signals(size_t index) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    failures += sigismember(&blocked, SIGINT) != (index > 0) || sigismember(&blocked, SIGSEGV);
    failures += count_own_cpus() != (index ? all_cpus : 1);
}

TEST(workers_take_neither_the_programs_signals_nor_their_creators_pinning) {
    swiglu_pool *unpinned = NULL;
    all_cpus = count_own_cpus();
    assert_ok(swiglu_pool_create(2, &unpinned));
    pin_to_cpus(0, 1);
    open_pool(2);
    meet(2, check_cpus_and_signals);
    unpin();
    swiglu_pool_destroy(unpinned);
    close_pool();
}
#endif

TEST(bad_arguments_are_refused) {
    swiglu_pool *untouched = NULL;
    assert_refused(swiglu_pool_create(-1, &untouched), SWIGLU_ERROR_ARGUMENT, "threads -1");
    assert_refused(swiglu_pool_create(1025, &untouched), SWIGLU_ERROR_TOO_LARGE, "1025 1024");
    assert_refused(swiglu_pool_create(2, NULL), SWIGLU_ERROR_ARGUMENT, "pool null");
    assert_null(untouched);
}

int main(void) {
#ifndef _WIN32
    alarm(120);
#endif
    return RUN_TESTS(CASE(every_task_runs_once),
                     CASE(sleeping_workers_all_wake_and_so_does_the_caller),
                     CASE(a_loop_finishes_while_no_worker_is_free),
                     CASE(many_callers_nest_deeper_than_the_pool_has_room_for),
                     CASE(a_layer_runs_on_it_from_its_own_tasks_and_in_a_forked_child),
                     CASE(workers_take_neither_the_programs_signals_nor_their_creators_pinning),
                     CASE(bad_arguments_are_refused));
}
