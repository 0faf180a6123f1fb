/* ggml's threads within one node. Thread 0 calls the library, and the others serve its rounds. */
#ifndef SWIGLU_GGML_CREW_H
#define SWIGLU_GGML_CREW_H

#include <stdatomic.h>
#include <swiglu.h>

/* It starts as zeros, and serves one node once. */
typedef struct crew {
    _Atomic uint64_t posted; /* the round's number, and below it how many tasks it has */
    swiglu_task task;
    void *argument;
    size_t rounds;
    int threads;
    char apart[64]; /* so that a thread's finishing does not disturb those that wait */
    atomic_size_t unfinished;
} crew;

#define ON_CREW(c) .threads = (c)->threads, .parallel_for = run_round, .pool = (c)

/* For thread 0. The first is a swiglu_parallel_for, which runs task i on thread i. */
void run_round(void *team, size_t tasks, swiglu_task task, void *argument);
void dismiss(crew *c);

/* For the other threads. It returns when they are dismissed. */
void serve(crew *c, size_t thread);

/* A lock that needs no threading library, and is open when it is zero. */
void lock(atomic_bool *locked);
static inline void unlock(atomic_bool *locked) { *locked = false; }

#endif
