/* The machine's limits, measured in the same rounds as the racers. */
#ifndef BENCH_CEILINGS_H
#define BENCH_CEILINGS_H

#include "probes.h"
#include "race.h"

struct ceilings {
    double read_bytes, operations[ARITHMETICS]; /* per second, on all the threads */
    double unsteadiness; /* the f32 probe's spread, which is near 0 on an idle machine */
};

/* race(), with the probes as further racers. `count` may be 0. */
struct ceilings race_with_ceilings(const struct options *options, struct racer *racers,
                                   size_t count);

/* The most that any probe has reached so far, or any row that was noted. A busy machine's limits
 * move from one cell to the next. */
struct ceilings highest_ceilings(void);
void note_rates(double read_bytes, enum arithmetic kind, double operations);

/* The f32 peak from one short run, for callers that do their own interleaving. */
double sample_f32_peak(int threads);

#endif
