#include "counted_work.h"

#include "gemm/panel.h"

static size_t loads[SWIGLU_MAX_THREADS], tasks, current_task;
static panel_product last;

/* The linker sends the library's products here. Those in a row on the same rows and first token
 * are one item: gate and up, or every expert's down. */
void count_panel(const panel_product *p, panel_scratch *) __asm__("__wrap_swiglu_multiply_panel");
void count_panel(const panel_product *p, panel_scratch *scratch) {
    (void)scratch;
    if (p->weights.row != last.weights.row || p->token != last.token)
        for (size_t task = 0; task < tasks; task++)
            if (loads[task] < loads[current_task]) current_task = task;
    loads[current_task] += p->weights.rows * p->weights.depth * p->tokens;
    last = *p;
}

void counting_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    memset(loads, 0, sizeof loads);
    tasks = n_tasks;
    current_task = 0;
    for (size_t task = 0; task < n_tasks; task++) fn(arg, task);
    size_t total = 0, most = 0;
    for (size_t task = 0; task < n_tasks; task++) {
        total += loads[task];
        most = max_size(most, loads[task]);
    }
    worst_round *worst = pool;
    if (worst->rounds++ == 0 || n_tasks < worst->tasks) worst->tasks = n_tasks;
    if (total == 0) return; /* the round that prepares x */
    const double parallelism = (double)total / (double)most;
    if (worst->multiply_adds == 0 || parallelism < worst->parallelism)
        worst->parallelism = parallelism;
    worst->multiply_adds += total;
}
