#include "crew.h"

#include "lock.h"
#include "tensors.h"

enum { TASK_BITS = 16 };

/* A round ends only when all its tasks are taken, so one who comes late can take none. */
static void try_task(crew *c, uint64_t round, size_t task) {
    uint64_t last = c->taken[task].round;
    if (last >= round || !atomic_compare_exchange_strong(&c->taken[task].round, &last, round))
        return;
    c->task(c->argument, task);
    c->unfinished--;
}

void run_round(void *team, size_t tasks, swiglu_task task, void *argument) {
    crew *c = team;
    const uint64_t round = ++c->rounds;
    c->task = task;
    c->argument = argument;
    atomic_store_explicit(&c->unfinished, tasks, memory_order_relaxed);
    atomic_store_explicit(&c->posted, round << TASK_BITS | tasks, memory_order_release);
    for (size_t i = 0; i < tasks && c->unfinished; i++)
        try_task(c, round, ((size_t)c->coordinator + i) % tasks);
    for (unsigned spins = 0; c->unfinished; spins++) wait_a_little(spins);
}

void serve(crew *c, size_t thread, const atomic_bool *is_over) {
    uint64_t seen = 0;
    for (unsigned spins = 0; !*is_over; spins++) {
        const uint64_t now = c->posted;
        if (now == seen) {
            wait_a_little(spins);
            continue;
        }
        if (thread < now % (1 << TASK_BITS)) try_task(c, now >> TASK_BITS, thread);
        seen = now;
        spins = 0;
    }
}

typedef struct visits {
    size_t rows, tasks;
    swiglu_task visit;
    void *argument;
} visits;

static void visit_share(void *argument, size_t task) {
    const visits *job = argument;
    const size_t end = job->rows * (task + 1) / job->tasks;
    for (size_t row = job->rows * task / job->tasks; row < end; row++)
        job->visit(job->argument, row);
}

void for_each_row(crew *c, size_t rows, size_t row_bytes, swiglu_task visit, void *argument) {
    enum { BYTES_FOR_A_TASK = 64 << 10 };
    visits job = {.rows = rows,
                  .tasks = least((size_t)c->threads, 1 + rows * row_bytes / BYTES_FOR_A_TASK),
                  .visit = visit,
                  .argument = argument};
    if (job.tasks == 1)
        visit_share(&job, 0);
    else
        run_round(c, job.tasks, visit_share, &job);
}
