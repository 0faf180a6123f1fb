#include "pages.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *map_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    madvise(start, bytes, MADV_HUGEPAGE);
    return start;
}

void unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }

void drop_pages(void *start, size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t head = -(uintptr_t)start % page;
    if (bytes >= head + page)
        madvise((char *)start + head, (bytes - head) / page * page, MADV_DONTNEED);
}

/* Only a shared mapping keeps its contents when its pages are dropped, and only a read-only one
 * cannot change under us. A line of the list starts as "7f00-7f80 r--s". */
bool is_mapped_file(const void *start, size_t bytes) {
    FILE *list = fopen("/proc/self/maps", "re");
    if (!list) return false;
    uintptr_t covered = (uintptr_t)start;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, list) > 0;) {
        char *rest;
        const uintptr_t first = strtoull(line, &rest, 16);
        const uintptr_t end = strtoull(rest + 1, &rest, 16);
        if (first <= covered && covered < end && rest[2] == '-' && rest[4] == 's') covered = end;
    }
    free(line);
    fclose(list);
    return covered >= (uintptr_t)start + bytes;
}

/* This heads the slab's own memory. */
struct slab {
    size_t bytes, used, users;
};

/* A slab wastes at most one huge page, and may outlive its model if another model shares it. */
enum { SLAB_BYTES = 128 << 20 };

static pthread_mutex_t slab_lock = PTHREAD_MUTEX_INITIALIZER;
static slab *open_slab;

void *take_from_slab(size_t bytes, slab **source) {
    char *taken = NULL;
    pthread_mutex_lock(&slab_lock);
    if (!open_slab || open_slab->bytes - open_slab->used < bytes) {
        const size_t size = sizeof(slab) + (bytes > SLAB_BYTES ? bytes : SLAB_BYTES);
        open_slab = map_pages(size);
        if (open_slab) *open_slab = (slab){.bytes = size, .used = sizeof(slab)};
    }
    if (open_slab) {
        taken = (char *)open_slab + open_slab->used;
        open_slab->used += bytes;
        open_slab->users++;
    }
    *source = open_slab;
    pthread_mutex_unlock(&slab_lock);
    return taken;
}

void return_to_slab(slab *source, const char *start, const char *end) {
    pthread_mutex_lock(&slab_lock);
    if (end == (char *)source + source->used) source->used -= (size_t)(end - start);
    pthread_mutex_unlock(&slab_lock);
}

void leave_slab(slab *source) {
    if (!source) return;
    pthread_mutex_lock(&slab_lock);
    if (--source->users == 0) {
        if (source == open_slab) open_slab = NULL;
        unmap_pages(source, source->bytes);
    }
    pthread_mutex_unlock(&slab_lock);
}
