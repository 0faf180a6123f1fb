#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };

void die(const char *format, ...) {
    fflush(stdout);
    va_list arguments;
    va_start(arguments, format);
    fputs("swiglu-bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void require(swiglu_status status) {
    if (status != SWIGLU_OK) die("%s", swiglu_last_error());
}

/* Linux grants more than it has and kills the process later, so ask it first. */
static size_t affordable_bytes(size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes))
        die("out of memory: %zu items of %zu bytes are needed", count, size);
    size_t available = bytes < HUGE_PAGE_BYTES ? 0 : proc_bytes("/proc/meminfo", "MemAvailable:");
    if (available && bytes > available)
        die("out of memory: %zu MB more are needed, and %zu MB are available", bytes / 1000000,
            available / 1000000);
    return bytes ? bytes : 1;
}

void *allocate(size_t count, size_t size) {
    size_t bytes = affordable_bytes(count, size);
    void *memory = calloc(bytes, 1);
    if (!memory) die("out of memory: %zu bytes were refused", bytes);
    return memory;
}

void *allocate_resident(size_t count, size_t size) {
    size_t bytes = affordable_bytes(count, size);
    bool is_large = bytes >= HUGE_PAGE_BYTES;
    void *memory = NULL;
    if (posix_memalign(&memory, is_large ? HUGE_PAGE_BYTES : PAGE_BYTES, bytes))
        die("out of memory: %zu bytes were refused", bytes);
    if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
    for (size_t i = 0; i < bytes; i += PAGE_BYTES) ((volatile char *)memory)[i] = 1;
    return memory;
}

size_t proc_bytes(const char *path, const char *field) {
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    size_t kibibytes = 0;
    char line[256];
    while (!kibibytes && fgets(line, sizeof line, file))
        if (!strncmp(line, field, strlen(field)))
            kibibytes = strtoull(line + strlen(field), NULL, 10);
    fclose(file);
    return kibibytes * 1024;
}

void run_on_threads(int threads, swiglu_task task, void *arg) {
#ifdef _OPENMP
#pragma omp parallel for schedule(static) num_threads(threads)
#endif
    for (int i = 0; i < threads; i++) task(arg, (size_t)i);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}
