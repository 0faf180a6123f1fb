/* A round must end though some threads have no CPU, and must run each task once if they come. */
#include <pthread.h>
#include <sched.h>

#include "common.h"
#include "ggml/crew.h"

void yield_cpu(void);
void yield_cpu(void) { sched_yield(); }

enum { THREADS = 4, ROUNDS = 20000 };
static crew team = {.threads = THREADS, .coordinator = 2};
static atomic_bool is_over;
static int runs[THREADS];

static void count_run(void *unused, size_t task) {
    (void)unused;
    runs[task]++;
}

static void *serve_as_thread_1(void *unused) {
    serve(&team, 1, &is_over);
    return unused;
}

int main(void) {
    pthread_t helper;
    CHECK(pthread_create(&helper, NULL, serve_as_thread_1, NULL) == 0);
    for (int round = 1; round <= ROUNDS; round++) {
        run_round(&team, THREADS, count_run, NULL);
        for (int task = 0; task < THREADS; task++) CHECK(runs[task] == round);
    }
    is_over = true;
    CHECK(pthread_join(helper, NULL) == 0);
    return puts("every round ended") < 0;
}
