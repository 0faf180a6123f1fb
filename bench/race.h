/* The timing harness. Contenders take turns, so that a drifting machine slows them all alike. */
#ifndef BENCH_RACE_H
#define BENCH_RACE_H

#include "options.h"

enum { MAX_CONTENDERS = MAX_LIST, MAX_ROUNDS = 1000 };

struct contender {
    void (*run)(void *state);
    void *state;
    bool leaves_spinners; /* its threads are not OpenMP's, and spin for a while after it returns */

    double seconds; /* out: the median time of a call */
    double spread;  /* out: the interquartile range, as a share of the median */
    size_t rounds;  /* out */
};

/* Each round times every contender once, in a new random order. */
void race(const struct options *options, struct contender *contenders, size_t count);

#endif
