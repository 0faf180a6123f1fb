#include "pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "check.h"

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t work_posted, work_done;
    swiglu_task fn;
    void *arg;
    size_t tasks, started, finished, most_tasks;
    bool stopping;
    size_t size;
    pthread_t threads[];
};

static void *work(void *argument) {
    thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->started == pool->tasks) {
            pthread_cond_wait(&pool->work_posted, &pool->lock);
            continue;
        }
        const size_t index = pool->started++;
        pthread_mutex_unlock(&pool->lock);
        pool->fn(pool->arg, index);
        pthread_mutex_lock(&pool->lock);
        if (++pool->finished == pool->tasks) pthread_cond_signal(&pool->work_done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

thread_pool *pool_create(size_t threads) {
    thread_pool *pool = calloc(1, sizeof *pool + threads * sizeof(pthread_t));
    assert_that(pool, "out of memory");
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work_posted, NULL);
    pthread_cond_init(&pool->work_done, NULL);
    pool->size = threads;
    for (size_t i = 0; i < threads; i++)
        assert_int_equal(pthread_create(&pool->threads[i], NULL, work, pool), 0);
    return pool;
}

void pool_destroy(thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work_posted);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->size; i++) pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->work_done);
    pthread_cond_destroy(&pool->work_posted);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void pool_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    thread_pool *self = pool;
    pthread_mutex_lock(&self->lock);
    self->fn = fn;
    self->arg = arg;
    self->tasks = n_tasks;
    self->started = self->finished = 0;
    if (n_tasks > self->most_tasks) self->most_tasks = n_tasks;
    pthread_cond_broadcast(&self->work_posted);
    while (self->finished < n_tasks) pthread_cond_wait(&self->work_done, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

size_t pool_most_tasks(thread_pool *pool) {
    const size_t most = pool->most_tasks;
    pool->most_tasks = 0;
    return most;
}

static thread_pool *shared;

static void destroy_shared(void) { pool_destroy(shared); }

thread_pool *shared_pool(void) {
    if (!shared) {
        shared = pool_create(4);
        atexit(destroy_shared);
    }
    return shared;
}

void backwards_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    (void)pool;
    while (n_tasks > 0) fn(arg, --n_tasks);
}
