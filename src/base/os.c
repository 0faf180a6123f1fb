/* Threads on Linux, macOS and other POSIX systems. */
#include "base/os.h"

#if !defined(_WIN32) && !defined(__wasm__)

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"

#if defined(__GLIBC__) && __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
static bool never_had_threads(void) { return __libc_single_threaded; }
#else
static bool never_had_threads(void) { return false; }
#endif

#ifdef __linux__

/* The system calls are made directly, as their wrappers need _GNU_SOURCE or allocate. */
#include <sys/syscall.h>

#include "base/cgroup.h"

static void add_cpus_of_thread(long id, cpu_mask *cpus) {
    cpu_mask own = {0};
    (void)syscall(SYS_sched_getaffinity, id, sizeof own, &own);
    for (size_t i = 0; i < CPU_MASK_WORDS; i++) cpus->words[i] |= own.words[i];
}

static void move_to_cpus(const cpu_mask *cpus) {
    (void)syscall(SYS_sched_setaffinity, 0, sizeof *cpus, cpus);
}

void swiglu_os_add_thread_cpus(cpu_mask *cpus) { add_cpus_of_thread(0, cpus); }

void swiglu_os_add_process_cpus(cpu_mask *cpus) {
    enum { LENGTH_AT = 16, NAME_AT = 19 }; /* in a struct linux_dirent64 */
    swiglu_os_add_thread_cpus(cpus);
    const int folder = open("/proc/self/task", O_RDONLY | O_CLOEXEC);
    if (folder < 0) return;
    char entries[1024];
    for (long filled; (filled = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        uint16_t length;
        for (long at = 0; at < filled; at += length) {
            memcpy(&length, entries + at + LENGTH_AT, sizeof length);
            add_cpus_of_thread(strtol(entries + at + NAME_AT, NULL, 10), cpus);
        }
    }
    close(folder);
}

static size_t read_cpu_quota(void) { return cgroup_cpu_quota(""); }

static bool forked_without_exec(void) {
    enum { SPACES_BEFORE_FLAGS = 7, FORKED_WITHOUT_EXEC = 0x40 };
    char status[256];
    read_kernel_file("/proc/self/stat", status, sizeof status);
    const char *field = strrchr(status, ')');
    for (int i = 0; field && i < SPACES_BEFORE_FLAGS; i++) field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC);
}

#else

static void move_to_cpus(const cpu_mask *cpus) { (void)cpus; }
void swiglu_os_add_thread_cpus(cpu_mask *cpus) { (void)cpus; }
void swiglu_os_add_process_cpus(cpu_mask *cpus) { (void)cpus; }
static size_t read_cpu_quota(void) { return SIZE_MAX; }
static bool forked_without_exec(void) { return false; }

#endif

#if defined(__linux__) && defined(__x86_64__)
bool swiglu_os_allow_amx(void) {
    const long request_permission = 0x1023, tile_data = 18; /* older headers lack their names */
    return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#else
bool swiglu_os_allow_amx(void) { return false; }
#endif

int swiglu_os_start_thread(os_thread *thread, void *(*body)(void *), void *arg,
                           const cpu_mask *cpus) {
    /* A thread inherits its signal mask and its CPUs, so the creator takes both on for a moment. */
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGPROF};
    sigset_t blocked;
    sigset_t creators_signals;
    cpu_mask creators_cpus = {0};
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &creators_signals);
    swiglu_os_add_thread_cpus(&creators_cpus);
    if (cpus) move_to_cpus(cpus);
    const int error = pthread_create(thread, NULL, body, arg);
    if (cpus) move_to_cpus(&creators_cpus);
    pthread_sigmask(SIG_SETMASK, &creators_signals, NULL);
    return error;
}

void swiglu_os_join_thread(os_thread thread) { pthread_join(thread, NULL); }

#ifdef __APPLE__ /* whose sem_init always fails */
#include <dispatch/dispatch.h>

bool swiglu_os_open_semaphore(os_semaphore *semaphore) {
    *semaphore = dispatch_semaphore_create(0);
    return *semaphore != NULL;
}

void swiglu_os_close_semaphore(os_semaphore *semaphore) {
    dispatch_release((dispatch_semaphore_t)*semaphore);
}

void swiglu_os_wake_one(os_semaphore *semaphore) { dispatch_semaphore_signal(*semaphore); }

void swiglu_os_sleep_on(os_semaphore *semaphore) {
    dispatch_semaphore_wait(*semaphore, DISPATCH_TIME_FOREVER);
}

#else

bool swiglu_os_open_semaphore(os_semaphore *semaphore) { return sem_init(semaphore, 0, 0) == 0; }
void swiglu_os_close_semaphore(os_semaphore *semaphore) { sem_destroy(semaphore); }
void swiglu_os_wake_one(os_semaphore *semaphore) { sem_post(semaphore); }

void swiglu_os_sleep_on(os_semaphore *semaphore) {
    while (sem_wait(semaphore) != 0 && errno == EINTR) continue;
}

#endif

void swiglu_os_yield(void) { sched_yield(); }

uint64_t swiglu_os_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

size_t swiglu_os_count_cpus(const cpu_mask *cpus) {
    long count = (long)cpus_in_mask(cpus);
    if (count == 0) count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (size_t)count : 1;
}

size_t swiglu_os_cpu_quota(void) {
    static atomic_size_t quota;
    if (quota == 0) quota = read_cpu_quota();
    return quota;
}

static atomic_uint forks_so_far;
static atomic_bool threads_at_fork, threads_were_lost;

static void before_fork(void) { threads_at_fork = !never_had_threads(); }

static void after_fork_in_child(void) {
    forks_so_far++;
    if (threads_at_fork) threads_were_lost = true;
}

/* At load time, as a program may use OpenMP and fork before it first calls us. It may even load us
 * after the fork. */
__attribute__((constructor)) static void watch_for_forks(void) {
    threads_were_lost = !never_had_threads() && forked_without_exec();
    pthread_atfork(before_fork, NULL, after_fork_in_child);
}

unsigned swiglu_os_fork_count(void) { return forks_so_far; }
bool swiglu_os_lost_threads(void) { return threads_were_lost; }

#endif
