#include "crew.h"

#include "system.h"

enum { TASK_BITS = 16 };
static const uint64_t dismissed = UINT64_MAX;

/* A long wait may be for a thread that has no CPU, so it offers this one. */
static void wait_a_little(unsigned spins) {
    enum { PATIENCE = 1000 };
    if (spins > PATIENCE) yield_cpu();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void run_round(void *team, size_t tasks, swiglu_task task, void *argument) {
    crew *c = team;
    c->task = task;
    c->argument = argument;
    atomic_store_explicit(&c->unfinished, tasks - 1, memory_order_relaxed);
    atomic_store_explicit(&c->posted, (uint64_t)++c->rounds << TASK_BITS | tasks,
                          memory_order_release);
    task(argument, 0);
    for (unsigned spins = 0; c->unfinished; spins++) wait_a_little(spins);
}

void dismiss(crew *c) { atomic_store_explicit(&c->posted, dismissed, memory_order_release); }

/* Nobody waits for a thread that has no task in a round, so it may miss that round. */
void serve(crew *c, size_t thread) {
    for (uint64_t seen = 0, now;; seen = now) {
        for (unsigned spins = 0; (now = c->posted) == seen; spins++) wait_a_little(spins);
        if (now == dismissed) return;
        if (thread >= now % (1 << TASK_BITS)) continue;
        c->task(c->argument, thread);
        c->unfinished--;
    }
}

void lock(atomic_bool *locked) {
    for (unsigned spins = 0; atomic_exchange(locked, true); spins++) wait_a_little(spins);
}
