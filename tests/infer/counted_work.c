#include "counted_work.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "gemm/panel.h"

typedef struct core {
    pthread_t thread;
    sem_t turn;
    size_t load; /* its clock, in multiply-adds */
    bool is_done;
} core;

static core cores[SWIGLU_MAX_THREADS];
static size_t core_count;
static core *running;
static swiglu_task round_fn;
static void *round_arg;

/* Wakes the core whose clock is the earliest. */
static void pass_turn(void) {
    core *earliest = NULL;
    for (core *c = cores; c < cores + core_count; c++)
        if (!c->is_done && (!earliest || c->load < earliest->load)) earliest = c;
    running = earliest;
    if (earliest) sem_post(&earliest->turn);
}

/* The linker sends the library's products here. */
void count_panel(const panel_product *p, panel_scratch *) __asm__("__wrap_swiglu_multiply_panel");
void count_panel(const panel_product *p, panel_scratch *scratch) {
    (void)scratch;
    core *own = running;
    if (!own) abort(); /* the round stayed on the calling thread */
    own->load += p->weights.rows * p->weights.depth * p->tokens;
    pass_turn();
    sem_wait(&own->turn);
}

static void *run_core(void *arg) {
    core *own = arg;
    sem_wait(&own->turn);
    round_fn(round_arg, (size_t)(own - cores));
    own->is_done = true;
    pass_turn();
    return NULL;
}

void counting_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    core_count = n_tasks;
    round_fn = fn;
    round_arg = arg;
    for (core *c = cores; c < cores + n_tasks; c++) {
        *c = (core){0};
        if (sem_init(&c->turn, 0, 0) || pthread_create(&c->thread, NULL, run_core, c)) abort();
    }
    pass_turn();
    size_t total = 0, most = 0;
    for (core *c = cores; c < cores + n_tasks; c++) {
        pthread_join(c->thread, NULL);
        total += c->load;
        most = max_size(most, c->load);
    }
    worst_round *worst = pool;
    if (worst->rounds++ == 0 || n_tasks < worst->tasks) worst->tasks = n_tasks;
    if (total == 0) return; /* the round that prepares x */
    const double parallelism = (double)total / (double)most;
    if (worst->multiply_adds == 0 || parallelism < worst->parallelism)
        worst->parallelism = parallelism;
    worst->multiply_adds += total;
}
