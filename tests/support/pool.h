/* Thread pools such as an engine would bring, as swiglu_parallel_for callbacks. */
#ifndef TESTS_POOL_H
#define TESTS_POOL_H

#include "swiglu.h"

/* Persistent POSIX threads, for one caller at a time, which runs no task itself. */
typedef struct thread_pool thread_pool;
thread_pool *pool_create(size_t threads);
void pool_destroy(thread_pool *pool);
void pool_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg);

/* The largest n_tasks since this was last asked. */
size_t pool_most_tasks(thread_pool *pool);

/* One pool of four threads, which lasts as long as the program. */
thread_pool *shared_pool(void);

/* Runs the tasks on the calling thread, last first. It ignores `pool`. */
void backwards_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg);

#endif
