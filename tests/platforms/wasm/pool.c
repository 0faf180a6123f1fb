/* tests/support/pool.c without threads. */
#include "support/pool.h"

struct thread_pool {
    size_t most_tasks;
};

thread_pool *shared_pool(void) {
    static thread_pool shared;
    return &shared;
}

size_t pool_most_tasks(thread_pool *pool) {
    const size_t most = pool->most_tasks;
    pool->most_tasks = 0;
    return most;
}

void pool_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    thread_pool *self = pool;
    if (n_tasks > self->most_tasks) self->most_tasks = n_tasks;
    for (size_t i = 0; i < n_tasks; i++) fn(arg, i);
}

void backwards_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    (void)pool;
    for (size_t i = n_tasks; i > 0; i--) fn(arg, i - 1);
}
