#include <dlfcn.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "system.h"

/* Python opens its ggml privately, and it is then seen only through the library that calls us. The
 * handle stays open, so that it stays loaded. Our own stand-ins are passed over. */
void *find_symbol(void *caller, const char *name) {
    Dl_info theirs, ours, found;
    void *library =
        dladdr(caller, &theirs) ? dlopen(theirs.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *const scopes[] = {RTLD_DEFAULT, RTLD_NEXT, library};
    for (size_t i = 0; i < sizeof scopes / sizeof *scopes && dladdr(__func__, &ours); i++) {
        void *symbol = dlsym(scopes[i], name);
        if (symbol && dladdr(symbol, &found) && found.dli_fbase != ours.dli_fbase) return symbol;
    }
    return NULL;
}

void yield_cpu(void) { sched_yield(); }

void *map_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    madvise(start, bytes, MADV_HUGEPAGE);
    return start;
}

void unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }

/* A private mapping would lose its changes with its pages. A line starts as "7f00-7f80 r--s". */
bool is_mapped_file(const void *start, size_t bytes) {
    FILE *list = fopen("/proc/self/maps", "re");
    if (!list) return false;
    uintptr_t covered = (uintptr_t)start;
    char *line = NULL, *rest;
    for (size_t capacity = 0; getline(&line, &capacity, list) > 0;) {
        const uintptr_t first = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (first <= covered && covered < end && rest[2] == '-' && rest[4] == 's') covered = end;
    }
    free(line);
    fclose(list);
    return covered >= (uintptr_t)start + bytes;
}

/* A read maps up to 2 MB around it, but never past the end of a mapping. So the range is first made
 * a mapping of its own, by a flag that means nothing for a file. */
void drop_pages(const void *start, size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), head = -(uintptr_t)start % page;
    if (bytes < head + page) return;
    madvise((char *)start + head, (bytes - head) / page * page, MADV_DONTDUMP);
    madvise((char *)start + head, (bytes - head) / page * page, MADV_DONTNEED);
}

/* The number after `key` at the start of a line, or `otherwise`, as for a limit of "max". */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise) {
    char text[2048], *end;
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file) return otherwise;
    while (fgets(text, sizeof text, file)) {
        if (strncmp(text, key, strlen(key)) != 0) continue;
        const uint64_t number = strtoull(text + strlen(key), &end, 10);
        if (end > text + strlen(key)) otherwise = number;
        break;
    }
    fclose(file);
    return otherwise;
}

static uint64_t room_in_cgroup(const char *at, bool version_2) {
    const uint64_t high = read_number(at, "memory.high", "", UINT64_MAX);
    uint64_t limit = read_number(at, version_2 ? "memory.max" : "memory.limit_in_bytes", "", high);
    if (high < limit) limit = high;
    const uint64_t files =
        read_number(at, "memory.stat", version_2 ? "active_file " : "total_active_file ", 0) +
        read_number(at, "memory.stat", version_2 ? "inactive_file " : "total_inactive_file ", 0);
    uint64_t used = read_number(at, version_2 ? "memory.current" : "memory.usage_in_bytes", "", 0);
    used = used > files ? used - files : 0;
    return limit > used ? limit - used : 0;
}

/* A line of the list is id:controllers:group, and version 2's has no controllers. Every ancestor's
 * limit counts. A container may mount only its own group, which the walk finds at the top. */
size_t available_memory(void) {
    uint64_t room = read_number("/proc", "meminfo", "MemAvailable:", 0) << 10;
    FILE *list = fopen("/proc/self/cgroup", "re");
    for (char line[1000], folder[1100]; list && fgets(line, sizeof line, list);) {
        const bool version_2 = strncmp(line, "0::", 3) == 0;
        const char *top = version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
        const char *group = strstr(line, version_2 ? "::/" : ":memory:/");
        if (!group) continue;
        line[strcspn(line, "\n")] = '\0';
        snprintf(folder, sizeof folder, "%s%s/", top, strchr(group, '/'));
        for (char *slash; (slash = strrchr(folder, '/')) >= folder + strlen(top);) {
            *slash = '\0';
            const uint64_t here = room_in_cgroup(folder, version_2);
            if (here < room) room = here;
        }
    }
    if (list) fclose(list);
    return room < SIZE_MAX ? (size_t)room : SIZE_MAX;
}
