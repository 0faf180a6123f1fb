/* The team that OpenMP is asked for, and the manual's recipes for a caller in a parallel region. */
#include <omp.h>
#include <stdatomic.h>
#include <time.h>

#include "base/pool.h"
#include "base/threads.h"
#include "support/cases.h"
#include "support/process.h"

static size_t quota = SIZE_MAX;

/* The linker sends the library's question about the container here. */
size_t mock_quota(void) __asm__("__wrap_swiglu_os_cpu_quota");
size_t mock_quota(void) { return quota; }

static void count_task(void *count, size_t index) {
    (void)index;
    ++*(atomic_size_t *)count;
}

/* Or 0, if `threads` is refused. */
static size_t team_size(int threads) {
    team workers;
    atomic_size_t count = 0;
    if (swiglu_make_team(threads, NULL, NULL, &workers) != SWIGLU_OK) return 0;
    const size_t usable = swiglu_usable_threads(&workers);
    swiglu_run_tasks(&workers, usable, usable, count_task, &count);
    return count;
}

static bool has_one_thread(void) { return team_size(0) == 1 && team_size(2) == 1; }

/* It comes first, so that the library has not been called before the fork. */
TEST(a_child_finishes_though_only_the_engine_used_openmp) {
    atomic_size_t count = 0;
#pragma omp parallel num_threads(2)
    count++;
    assert_int_equal(count, 2);
    assert_true(holds_in_a_child(has_one_thread));
}

/* The library remembers the team's CPUs for a while. */
static void await_team_size(int threads, size_t size) {
    for (int tries = 0; tries < 3000 && team_size(threads) != size; tries++)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    assert_int_equal(team_size(threads), size);
}

TEST(a_pinned_team_is_kept_unless_it_shares_a_cpu) {
    swiglu_pool *bystander = NULL; /* whose worker keeps every CPU */
    if (count_own_cpus() < 2) skip();
    assert_ok(swiglu_pool_create(2, &bystander));
#pragma omp parallel num_threads(2)
    pin_to_cpus((size_t)omp_get_thread_num(), 1);
    assert_int_equal(team_size(2), 2);
#ifndef __clang__ /* LLVM's runtime counts the CPUs only when it starts. */
#pragma omp parallel num_threads(2)
    pin_to_cpus(0, 1);
    await_team_size(2, 1);
#endif
#pragma omp parallel num_threads(2)
    unpin();
    await_team_size(2, 2);
    swiglu_pool_destroy(bystander);
}

TEST(a_quota_limits_only_the_default) {
    swiglu_pool *pool = NULL;
    if (count_own_cpus() < 2) skip();
    omp_set_num_threads(2);
    assert_int_equal(team_size(0), 2);
    quota = 1;
    assert_int_equal(team_size(0), 1);
    assert_int_equal(team_size(2), 2);
    for (; quota <= 2; quota++) {
        assert_ok(swiglu_pool_create(0, &pool));
        assert_int_equal(swiglu_pool_threads(pool), quota);
        swiglu_pool_destroy(pool);
    }
    quota = SIZE_MAX;
}

static void run_as_tasks(void *unused, size_t n_tasks, swiglu_task fn, void *arg) {
    (void)unused;
    for (size_t i = 0; i < n_tasks; i++) {
#pragma omp task firstprivate(fn, arg, i)
        fn(arg, i);
    }
#pragma omp taskwait
}

static swiglu_status share_the_call(const swiglu_layer *layer, swiglu_batch batch) {
    swiglu_status status = SWIGLU_OK;
    batch.threads = omp_get_num_threads();
    batch.parallel_for = run_as_tasks;
#pragma omp single
    status = swiglu_layer_run(layer, &batch);
    return status;
}

enum { D = 128, TOKENS = 7 };

static swiglu_status share_the_tokens(const swiglu_layer *layer, swiglu_batch batch) {
    const size_t me = (size_t)omp_get_thread_num(), all = (size_t)omp_get_num_threads();
    const size_t first = batch.tokens * me / all, end = batch.tokens * (me + 1) / all;
    return swiglu_layer_run(layer, &(swiglu_batch){.tokens = end - first,
                                                   .x = batch.x + first * D,
                                                   .y = batch.y + first * D,
                                                   .threads = 1});
}

TEST(both_recipes_for_a_parallel_region_give_one_threads_bits) {
    const layer_case c = uniform_layer(SWIGLU_Q4_0, D, 512, (layer_mode){true, true});
    const swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_layer *layer = create_layer(&c.config, &desc);
    swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
    assert_ok(swiglu_layer_run(layer, &batch));
    const float *expected = batch.y;
    for (int recipe = 0; recipe < 2; recipe++) {
        atomic_int failures = 0;
        batch.y = guarded_floats(TOKENS * D);
#pragma omp parallel num_threads(3)
        failures += !has_one_thread() ||
                    (recipe ? share_the_tokens : share_the_call)(layer, batch) != SWIGLU_OK;
        assert_int_equal(failures, 0);
        assert_same_bits(batch.y, expected, TOKENS * D);
    }
    swiglu_layer_destroy(layer);
}

TEST(a_pool_has_every_cpu_though_openmp_pinned_the_program) {
    swiglu_pool *pool = NULL;
    assert_ok(swiglu_pool_create(0, &pool));
    assert_int_equal(swiglu_pool_threads(pool), omp_get_num_procs());
    swiglu_pool_destroy(pool);
}

int main(void) {
    if (omp_get_proc_bind() != omp_proc_bind_false)
        return RUN_TESTS(CASE(a_pool_has_every_cpu_though_openmp_pinned_the_program));
    return RUN_TESTS(CASE(a_child_finishes_though_only_the_engine_used_openmp),
                     CASE(a_pinned_team_is_kept_unless_it_shares_a_cpu),
                     CASE(a_quota_limits_only_the_default),
                     CASE(both_recipes_for_a_parallel_region_give_one_threads_bits));
}
