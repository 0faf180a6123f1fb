/* All that we need from the operating system. A port adds a file, and two types here. */
#ifndef SWIGLU_BASE_OS_H
#define SWIGLU_BASE_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A semaphore and not a condition variable: signalling one of those can wait for a thread that has
 * lost its CPU. */
#if defined(_WIN32) || defined(__wasm__)
typedef struct os_thread {
    void *handle, *(*body)(void *), *arg;
} os_thread;
typedef void *os_semaphore;
#else
#include <pthread.h>
typedef pthread_t os_thread;
#ifdef __APPLE__
typedef void *os_semaphore;
#else
#include <semaphore.h>
typedef sem_t os_semaphore;
#endif
#endif

/* A bit for each CPU. It is empty where the OS does not say which CPUs a thread may use. */
enum { CPU_MASK_WORDS = 128 };
typedef struct cpu_mask {
    unsigned long words[CPU_MASK_WORDS];
} cpu_mask;

static inline void add_cpu(cpu_mask *cpus, size_t cpu) {
    const size_t bits = 8 * sizeof *cpus->words;
    if (cpu / bits < CPU_MASK_WORDS) cpus->words[cpu / bits] |= 1UL << cpu % bits;
}

static inline size_t cpus_in_mask(const cpu_mask *cpus) {
    size_t count = 0;
    for (size_t i = 0; i < CPU_MASK_WORDS; i++)
        if (cpus->words[i]) count += (size_t)__builtin_popcountl(cpus->words[i]);
    return count;
}

/* The thread takes no signal meant for the process. It runs on `cpus`, or if that is null, where
 * its creator may. Returns 0, or an errno value. `thread` stays in place until it is joined. */
int swiglu_os_start_thread(os_thread *thread, void *(*body)(void *), void *arg,
                           const cpu_mask *cpus);
void swiglu_os_join_thread(os_thread thread);

/* Returns whether it could. */
bool swiglu_os_open_semaphore(os_semaphore *semaphore);
void swiglu_os_close_semaphore(os_semaphore *semaphore);
void swiglu_os_sleep_on(os_semaphore *semaphore);
void swiglu_os_wake_one(os_semaphore *semaphore);

/* Lets any other thread that is waiting for this CPU have it. */
void swiglu_os_yield(void);

/* Since some fixed moment. */
uint64_t swiglu_os_nanoseconds(void);

/* Add the CPUs that the calling thread may use, or that any thread of the process may. */
void swiglu_os_add_thread_cpus(cpu_mask *cpus);
void swiglu_os_add_process_cpus(cpu_mask *cpus);

/* An empty mask counts as all of the machine's CPUs. */
size_t swiglu_os_count_cpus(const cpu_mask *cpus);

/* How many CPUs' time the process's container allows, rounded up, or SIZE_MAX. It is read once. */
size_t swiglu_os_cpu_quota(void);

/* Changes in a forked child. */
unsigned swiglu_os_fork_count(void);

/* Whether this is a forked child whose parent may have had other threads. They are gone, but a
 * runtime that started them does not know it. */
bool swiglu_os_lost_threads(void);

/* Asks that every thread of the process may use AMX, and returns whether they may. */
bool swiglu_os_allow_amx(void);

#endif
