/* Who does which items. Tasks are real threads here, and the items make them wait for each other,
 * so that no result depends on timing. */
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "support/support.h"

#include "base/shares.h"

enum { TASKS = 4, ITEMS = 103, PATIENCE_SECONDS = 20 };

typedef struct record {
    atomic_size_t started, done;
    atomic_bool gave_up;
    atomic_int times[ITEMS];
    size_t first_item[TASKS], counts[TASKS];
    size_t piece_items;
} record;

static void wait_until(record *r, atomic_size_t *count, size_t wanted) {
    for (const time_t start = time(NULL); *count < wanted && !r->gave_up; sched_yield())
        if (time(NULL) - start > PATIENCE_SECONDS) r->gave_up = true;
}

/* Gives whether these are the task's first items. */
static bool note_items(record *r, size_t task, item_range now) {
    const bool is_first = r->counts[task] == 0;
    if (is_first) r->first_item[task] = now.begin;
    for (size_t i = now.begin; i < now.end; i++) r->times[i]++;
    r->counts[task] += now.end - now.begin;
    r->done += now.end - now.begin;
    return is_first;
}

static void share(record *r, swiglu_parallel_for parallel_for, share_fn *fn) {
    const team workers = {TASKS, parallel_for, .pool = shared_pool()};
    swiglu_share_out(&workers, (work_list){ITEMS, TASKS, .piece_items = r->piece_items}, fn, r);
    assert_false(r->gave_up);
    for (size_t i = 0; i < ITEMS; i++) assert_int_equal(r->times[i], 1);
}

static void meet_at_the_start(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    record *r = arg;
    if (!note_items(r, task, now)) return;
    r->started++;
    wait_until(r, &r->started, TASKS);
}

TEST(every_task_works_and_starts_at_the_front_of_its_own_range) {
    record r = {0};
    share(&r, pool_for, meet_at_the_start);
    for (size_t task = 0; task < TASKS; task++)
        assert_int_equal(r.first_item[task], ITEMS * task / TASKS);
}

static void stall_the_second(void *arg, size_t task, item_range now, item_range next) {
    record *r = arg;
    meet_at_the_start(arg, task, now, next);
    if (task == 1) wait_until(r, &r->done, ITEMS);
}

TEST(the_others_do_the_range_of_a_stalled_task) {
    record r = {0};
    share(&r, pool_for, stall_the_second);
    assert_int_equal(r.counts[1], 1);
}

static void check_order(void *arg, size_t task, item_range now, item_range next) {
    record *r = arg;
    const size_t home = ITEMS * (TASKS - 1) / TASKS, done = r->done;
    assert_true(now.begin < now.end);
    assert_int_equal(now.begin / r->piece_items, (now.end - 1) / r->piece_items);
    if (done < ITEMS - home) assert_int_equal(now.begin, home + done);
    if (done == ITEMS - home) assert_int_equal(now.end, ITEMS / TASKS);
    for (size_t i = next.begin; i < next.end; i++) assert_int_equal(r->times[i], 0);
    note_items(r, task, now);
}

/* The last task runs first here, and so alone. */
TEST(a_task_finishes_its_own_range_before_it_takes_from_the_back_of_another) {
    for (size_t piece_items = 1; piece_items < 40; piece_items++) {
        record r = {.piece_items = piece_items};
        share(&r, backwards_for, check_order);
        assert_int_equal(r.counts[TASKS - 1], ITEMS);
    }
}

int main(void) {
    return RUN_TESTS(CASE(every_task_works_and_starts_at_the_front_of_its_own_range),
                     CASE(the_others_do_the_range_of_a_stalled_task),
                     CASE(a_task_finishes_its_own_range_before_it_takes_from_the_back_of_another));
}
