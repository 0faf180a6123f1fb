/* Our tasks run on ggml's own threads, as a custom operation of its CPU back end. So there is one
 * set of threads, whether ggml has OpenMP or its own pool. */
#ifndef SWIGLU_GGML_WORKERS_H
#define SWIGLU_GGML_WORKERS_H

#include "imports.h"

typedef struct workers {
    int count;          /* 0 until it is set */
    ggml_backend_t cpu; /* `own_cpu`, or the one of our llama.cpp context */
    ggml_backend_t own_cpu;
    bool program_has_pool;
    ggml_threadpool_t own_pool;
    int own_pool_size;

    struct ggml_context *context;
    struct ggml_cgraph *graph; /* its one node runs these tasks: */
    size_t tasks;
    swiglu_task task;
    void *argument;
} workers;

/* The struct must be zero, and must not move afterwards. */
bool open_workers(workers *team);
void close_workers(workers *team);
void set_worker_count(workers *team, int count);

/* A swiglu_parallel_for. */
void run_on_workers(void *team, size_t tasks, swiglu_task task, void *argument);

/* The thread fields of a swiglu call. */
#define ON_WORKERS(team) .threads = (team)->count, .parallel_for = run_on_workers, .pool = (team)

#endif
