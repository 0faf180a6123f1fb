/* A model of many cores. Products are counted and not computed. Each task is a thread with a clock
 * of its own, and only the one whose clock is the earliest runs. */
#ifndef TESTS_COUNTED_WORK_H
#define TESTS_COUNTED_WORK_H

#include "swiglu.h"

typedef struct worst_round {
    size_t rounds;
    size_t tasks;         /* the fewest in any round */
    double parallelism;   /* the least of a round's multiply-adds over its busiest task's */
    size_t multiply_adds; /* of all rounds */
} worst_round;

/* A swiglu_parallel_for whose pool is a worst_round, which starts as zero. */
void counting_for(void *pool, size_t n_tasks, swiglu_task fn, void *arg);

#endif
