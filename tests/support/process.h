/* Forking and pinning, for the tests of threads. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
enum { CAN_FORK = false };
#else
enum { CAN_FORK = true };
#endif

/* Whether `body` returns true in a forked child, and does not hang. */
bool holds_in_a_child(bool (*body)(void));

/* Of the calling thread. */
size_t count_own_cpus(void);

/* Confines the calling thread to some of the CPUs that the program started with. */
void pin_to_cpus(size_t first, size_t count);
void unpin(void);

#endif
