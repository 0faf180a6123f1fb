/* The timing harness. Racers take turns, so that a drifting machine slows them all alike. */
#ifndef BENCH_RACE_H
#define BENCH_RACE_H

#include "options.h"

enum { MAX_RACERS = MAX_LIST, MAX_ROUNDS = 1000 };

struct racer {
    void (*run)(void *state);
    void *state;
    bool leaves_spinners; /* its threads are not OpenMP's, and spin for a while after it returns */

    double seconds; /* out: the median time of a call */
    double spread;  /* out: the interquartile range, as a share of the median */
    size_t rounds;  /* out */
    bool is_noisy;  /* out: the samples disagree too much, or are too few to tell */
};

/* Each round times every racer once, in a new random order. */
void race(const struct options *options, struct racer *racers, size_t count);

#endif
