/* Cutting a product into items, and sharing them among tasks. */
#ifndef SWIGLU_INFER_SCHEDULE_H
#define SWIGLU_INFER_SCHEDULE_H

#include "base/threads.h"
#include "targets/dispatch.h"

/* An item is a panel for all tokens. So that tasks finish together, the last panels are cut into
 * `cuts` ranges of tokens each. */
typedef struct schedule {
    queue claimed;
    size_t height; /* of a panel */
    size_t whole, cuts, items;
    size_t tasks;
} schedule;

typedef struct item {
    size_t panel;
    size_t cut, cuts;
} item;

/* Half panels waste arithmetic, so they are for when threads would otherwise be idle. */
static inline size_t panel_height(size_t rows, size_t tokens, size_t threads) {
    return pieces(rows, PANEL) < threads && tokens <= 4 ? PANEL / 2 : PANEL;
}

/* `tokens` is 0 where they must not be cut. */
static inline void plan(schedule *s, size_t panels, size_t tokens, size_t threads) {
    enum { FEWEST_TOKENS = 32 }; /* that pay for reading a panel again */
    const size_t wanted = max_size(4, pieces(2 * threads, panels));
    s->cuts = threads == 1 ? 1 : max_size(1, min_size(tokens / FEWEST_TOKENS, wanted));
    s->whole = panels - min_size(panels, threads);
    s->items = s->whole + (panels - s->whole) * s->cuts;
    s->tasks = min_size(threads, s->items);
}

static inline item item_at(const schedule *s, size_t index) {
    if (index < s->whole) return (item){index, 0, 1};
    return (item){s->whole + (index - s->whole) / s->cuts, (index - s->whole) % s->cuts, s->cuts};
}

static inline size_t cut_start(item part, size_t cut, size_t tokens) {
    return tokens * cut / part.cuts;
}

/* Calls run(arg, task, item, next) for each item that this task claims. It claims the next one
 * early, to prefetch it, except near the end, where another task might be left without work. `next`
 * is then null. */
typedef void item_fn(const void *arg, size_t task, item now, const item *next);

static inline void run_items(schedule *s, size_t task, item_fn *run, const void *arg) {
    for (size_t index = claim(&s->claimed); index < s->items;) {
        const bool early = index + 2 * (s->tasks - 1) < s->items;
        const size_t next = early ? claim(&s->claimed) : s->items;
        const item ahead = item_at(s, next);
        run(arg, task, item_at(s, index), next < s->items ? &ahead : NULL);
        index = early ? next : claim(&s->claimed);
    }
}

#endif
