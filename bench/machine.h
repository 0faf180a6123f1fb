/* What the figures were measured on. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include "options.h"

/* Reports the CPU, the BLAS and the peers, and warns of what would spoil the figures.
 * Call it once, before any timing. */
void report_machine(const struct options *options);

/* After all the timing: the highest rates that the run has seen. */
void report_limits(void);

#endif
