#include "base/shares.h"

#include <stdatomic.h>

#include "base/numbers.h"

/* The ranges lie on the caller's stack. Past this many, neighbouring tasks share one. */
enum { MOST_HOMES = 128 };

/* What is left of a range: its begin in the low 32 bits, and its end in the high ones. */
typedef struct home_range {
    _Alignas(CACHE_LINE) _Atomic uint64_t left;
} home_range;

typedef struct sharing {
    size_t tasks, home_count, piece_items;
    share_fn *fn;
    void *arg;
    home_range homes[MOST_HOMES];
} sharing;

static uint64_t range_as_word(item_range range) { return range.begin | (uint64_t)range.end << 32; }

/* Removes some of one piece from one end of what is left, and gives it. */
static item_range split_off(const sharing *all, item_range *left, bool from_back) {
    if (left->begin == left->end) return *left;
    const size_t count = left->end - left->begin, piece = all->piece_items;
    const size_t most = all->tasks == 1 ? count : max_size(count / 2, 1);
    item_range taken = *left;
    if (from_back)
        left->end = taken.begin = max_size((left->end - 1) / piece * piece, left->end - most);
    else
        left->begin = taken.end = min_size((left->begin / piece + 1) * piece, left->begin + most);
    return taken;
}

static void empty_home(sharing *all, size_t task, home_range *home, bool from_back) {
    for (uint64_t seen = atomic_load_explicit(&home->left, memory_order_relaxed);;) {
        item_range left = {(uint32_t)seen, (size_t)(seen >> 32)};
        if (left.begin == left.end) return;
        const item_range now = split_off(all, &left, from_back);
        if (!atomic_compare_exchange_weak(&home->left, &seen, range_as_word(left))) continue;
        seen = range_as_word(left);
        all->fn(all->arg, task, now, split_off(all, &left, from_back));
    }
}

static void do_share(void *arg, size_t task) {
    sharing *all = arg;
    const size_t own = task * all->home_count / all->tasks;
    for (size_t i = 0; i < all->home_count; i++)
        empty_home(all, task, &all->homes[(own + i) % all->home_count], i > 0);
}

void swiglu_share_out(const team *workers, work_list work, share_fn *fn, void *arg) {
    sharing all; /* only the homes in use are filled */
    const size_t wanted = min_size(work.items, work.most_tasks);
    const size_t threads = wanted > 1 ? swiglu_usable_threads(workers) : 1;
    all.tasks = max_size(1, min_size(wanted, threads));
    all.home_count = min_size(all.tasks, MOST_HOMES);
    all.piece_items = max_size(work.piece_items, 1);
    all.fn = fn;
    all.arg = arg;
    for (size_t i = all.home_count, end = work.items; i-- > 0;) {
        const size_t begin = work.range_begin ? work.range_begin(arg, i, all.home_count)
                                              : (size_t)((uint64_t)work.items * i / all.home_count);
        atomic_init(&all.homes[i].left, range_as_word((item_range){begin, end}));
        end = begin;
    }
    swiglu_run_tasks(workers, threads, all.tasks, do_share, &all);
}

typedef struct ranges {
    size_t n, grain;
    range_fn fn;
    void *arg;
} ranges;

static void do_range(void *arg, size_t task, item_range now, item_range next) {
    (void)task;
    (void)next;
    const ranges *all = arg;
    const size_t begin = now.begin * all->grain;
    all->fn(all->arg, begin, begin + min_size(all->grain, all->n - begin));
}

void swiglu_run_ranges(const team *workers, size_t n, size_t grain, range_fn fn, void *arg) {
    ranges all = {n, max_size(grain, 1), fn, arg};
    const work_list work = {.items = pieces(n, all.grain), .most_tasks = SIZE_MAX};
    swiglu_share_out(workers, work, do_range, &all);
}
