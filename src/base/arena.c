#include "base/arena.h"

#include <stdlib.h>

#include "base/error.h"

#ifdef _WIN32

#include <malloc.h>

static void *allocate(size_t bytes) { return _aligned_malloc(bytes, CACHE_LINE); }
static void deallocate(void *memory) { _aligned_free(memory); }

#else

#ifdef __linux__
#include <sys/mman.h>
#endif

enum { HUGE_PAGE = 2 << 20 };

static void *allocate(size_t bytes) {
    void *memory;
    const bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, bytes) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    /* Streaming weights through small pages misses the TLB every 4 KB. Only advice: it may fail. */
    if (huge) (void)madvise(memory, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

static void deallocate(void *memory) { free(memory); }

#endif

swiglu_status swiglu_open_arena(arena *space, void *memory, size_t bytes, const char *name) {
    *space = (arena){0};
    if (bytes == 0) return SWIGLU_OK;
    if (!memory) memory = space->owned = allocate(bytes);
    if (!memory) return FAIL(SWIGLU_ERROR_MEMORY, "cannot allocate %zu bytes for %s", bytes, name);
    space->base = (uint8_t *)memory + (-(uintptr_t)memory & (CACHE_LINE - 1));
#ifdef ARENA_POISONS
    space->room = bytes - (CACHE_LINE - 1);
    /* take() would hide that the caller's memory is freed or too short, so have that reported. */
    const volatile uint8_t *invalid = __asan_region_is_poisoned(memory, bytes);
    if (invalid) (void)*invalid;
#endif
    return SWIGLU_OK;
}

void swiglu_close_arena(const arena *space) {
#ifdef ARENA_POISONS
    __asan_unpoison_memory_region(space->base, space->room);
#endif
    if (space->owned) deallocate(space->owned);
}
