/* ggml's threads within one step. The first to arrive is the coordinator, which calls the library,
 * and the others serve its rounds of tasks. Nobody waits for a thread that has not arrived. */
#ifndef SWIGLU_GGML_CREW_H
#define SWIGLU_GGML_CREW_H

#include <stdatomic.h>
#include <swiglu.h>

/* It starts as zeros, and serves one back end's steps in turn. */
typedef struct crew {
    _Atomic uint64_t posted; /* the round's number, and below it how many tasks it has */
    swiglu_task task;
    void *argument;
    uint64_t rounds;
    int threads, coordinator;
    char apart[64]; /* so that a thread's finishing does not disturb those that wait */
    atomic_size_t unfinished;
    struct {
        char apart[56];
        _Atomic uint64_t round; /* the last in which a thread took this task */
    } taken[SWIGLU_MAX_THREADS];
} crew;

/* The thread fields of the library's structs. */
#define ON_CREW(c) .threads = (c)->threads, .parallel_for = run_round, .pool = (c)

/* For the coordinator: a swiglu_parallel_for. Thread i has the first claim to task i. */
void run_round(void *team, size_t tasks, swiglu_task task, void *argument);

/* For the coordinator: visits every row, on as many threads as their bytes pay for. */
void for_each_row(crew *c, size_t rows, size_t row_bytes, swiglu_task visit, void *argument);

/* For the other threads, until the step is over. */
void serve(crew *c, size_t thread, const atomic_bool *is_over);

#endif
