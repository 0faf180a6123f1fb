#define _GNU_SOURCE
#include "process.h"

#ifdef _WIN32

bool holds_in_a_child(bool (*body)(void)) { return false; }

#else

#include <sched.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

static cpu_set_t first_cpus;

__attribute__((constructor)) static void note_first_cpus(void) {
    sched_getaffinity(0, sizeof first_cpus, &first_cpus);
}

bool holds_in_a_child(bool (*body)(void)) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(!body());
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

size_t count_own_cpus(void) {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    return (size_t)CPU_COUNT(&cpus);
}

void pin_to_cpus(size_t first, size_t count) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (size_t cpu = 0, rank = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &first_cpus)) continue;
        if (rank >= first && rank - first < count) CPU_SET(cpu, &cpus);
        rank++;
    }
    sched_setaffinity(0, sizeof cpus, &cpus);
}

void unpin(void) { pin_to_cpus(0, SIZE_MAX); }

#endif
