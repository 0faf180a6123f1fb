/* WebAssembly leaves threads to its host, so a pool there has only its caller, and never waits. */
#include "base/os.h"

#ifdef __wasm__

#include <errno.h>

int swiglu_os_start_thread(os_thread *thread, void *(*body)(void *), void *arg,
                           const cpu_mask *cpus) {
    (void)thread;
    (void)body;
    (void)arg;
    (void)cpus;
    return ENOTSUP;
}

void swiglu_os_join_thread(os_thread thread) { (void)thread; }
bool swiglu_os_open_semaphore(os_semaphore *semaphore) { return semaphore != NULL; }
void swiglu_os_close_semaphore(os_semaphore *semaphore) { (void)semaphore; }
void swiglu_os_sleep_on(os_semaphore *semaphore) { (void)semaphore; }
void swiglu_os_wake_one(os_semaphore *semaphore) { (void)semaphore; }
void swiglu_os_yield(void) {}
uint64_t swiglu_os_nanoseconds(void) { return 0; }
void swiglu_os_add_thread_cpus(cpu_mask *cpus) { add_cpu(cpus, 0); }
void swiglu_os_add_process_cpus(cpu_mask *cpus) { add_cpu(cpus, 0); }
size_t swiglu_os_count_cpus(const cpu_mask *cpus) { return cpus_in_mask(cpus); }
size_t swiglu_os_cpu_quota(void) { return SIZE_MAX; }
unsigned swiglu_os_fork_count(void) { return 0; }
bool swiglu_os_lost_threads(void) { return false; }
bool swiglu_os_allow_amx(void) { return false; }

#endif
