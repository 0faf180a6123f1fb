/* Failing and allocating. The benchmark cannot go on after either goes wrong, so these exit. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include "support/splitmix.h"

#include <swiglu.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Prints "swiglu-bench: " and the message on stderr, and exits with status 1. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with the library's message unless the call succeeded. */
void require(swiglu_status status);

/* Zeroed memory; free it with free(). */
void *allocate(size_t count, size_t size);

/* For whatever a timed call touches: not zeroed, but resident, and in huge pages where the OS gives
 * them. Free it with free(). */
void *allocate_resident(size_t count, size_t size);

/* A line such as "VmRSS: 12 kB" of a file in /proc, in bytes; 0 if it is not there. */
size_t proc_bytes(const char *path, const char *field);

/* Calls task(arg, i) for each i below `threads`, each on an OpenMP thread of its own. */
void run_on_threads(int threads, swiglu_task task, void *arg);

/* Seconds on a monotonic clock. */
double now(void);

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

#endif
