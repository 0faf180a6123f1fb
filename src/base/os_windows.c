/* Threads on Windows, which has no fork, and no signals to keep from a worker. */
#include "base/os.h"

#ifdef _WIN32

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <errno.h>
#include <limits.h>
#include <process.h>
#include <windows.h>

static unsigned __stdcall run_thread_body(void *arg) {
    const os_thread *thread = arg;
    thread->body(thread->arg);
    return 0;
}

/* A new thread gets the CPUs of the process, and never its creator's. */
int swiglu_os_start_thread(os_thread *thread, void *(*body)(void *), void *arg,
                           const cpu_mask *cpus) {
    (void)cpus;
    *thread = (os_thread){.body = body, .arg = arg};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the C runtime gives its handle as a number */
    thread->handle = (void *)_beginthreadex(NULL, 0, run_thread_body, thread, 0, NULL);
    return thread->handle ? 0 : errno;
}

void swiglu_os_join_thread(os_thread thread) {
    WaitForSingleObject(thread.handle, INFINITE);
    CloseHandle(thread.handle);
}

bool swiglu_os_open_semaphore(os_semaphore *semaphore) {
    *semaphore = CreateSemaphoreW(NULL, 0, LONG_MAX, NULL);
    return *semaphore != NULL;
}

void swiglu_os_close_semaphore(os_semaphore *semaphore) { CloseHandle(*semaphore); }
void swiglu_os_sleep_on(os_semaphore *semaphore) { WaitForSingleObject(*semaphore, INFINITE); }
void swiglu_os_wake_one(os_semaphore *semaphore) { ReleaseSemaphore(*semaphore, 1, NULL); }
void swiglu_os_yield(void) { SwitchToThread(); }

uint64_t swiglu_os_nanoseconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    const uint64_t ticks = (uint64_t)now.QuadPart, each_second = (uint64_t)frequency.QuadPart;
    return ticks / each_second * 1000000000 + ticks % each_second * 1000000000 / each_second;
}

/* Those of one processor group, as Windows before 11 keeps a process's threads within one. */
void swiglu_os_add_process_cpus(cpu_mask *cpus) {
    DWORD_PTR allowed = 0, present = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    for (size_t cpu = 0; allowed; cpu++, allowed >>= 1)
        if (allowed & 1) add_cpu(cpus, cpu);
}

void swiglu_os_add_thread_cpus(cpu_mask *cpus) { swiglu_os_add_process_cpus(cpus); }

size_t swiglu_os_count_cpus(const cpu_mask *cpus) {
    const size_t count = cpus_in_mask(cpus);
    return count ? count : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

size_t swiglu_os_cpu_quota(void) { return SIZE_MAX; }
unsigned swiglu_os_fork_count(void) { return 0; }
bool swiglu_os_lost_threads(void) { return false; }

/* The function came with Windows 11, so naming it would keep a program from starting on 10. */
bool swiglu_os_allow_amx(void) {
    typedef BOOL WINAPI enable_fn(DWORD64 features);
    const DWORD64 tile_data = 1ULL << 18;
    HMODULE kernel = GetModuleHandleW(L"kernel32.dll");
    FARPROC found = kernel ? GetProcAddress(kernel, "EnableProcessOptionalXStateFeatures") : NULL;
    return found && ((enable_fn *)(void (*)(void))found)(tile_data);
}

#endif
