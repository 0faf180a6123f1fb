/* The part of the threads suite that shares the machine with other programs. */
#ifndef BENCH_NEIGHBOURS_H
#define BENCH_NEIGHBOURS_H

#include "options.h"

#include <sched.h>

/* One token on one thread, OpenMP and the pool: alone, beside a busy core and beside a copy. */
bool time_neighbours(const struct options *options, const swiglu_config *config, swiglu_type type);

/* Confines every thread to the first `count` of the calling thread's CPUs, which it returns. */
cpu_set_t confine_to_cpus(int count);
void confine_all_threads(const cpu_set_t *cpus);

#endif
