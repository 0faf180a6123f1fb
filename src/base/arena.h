/* Laying out arrays in one piece of memory, the caller's or our own. */
#ifndef SWIGLU_BASE_ARENA_H
#define SWIGLU_BASE_ARENA_H

#include "base/numbers.h"
#include "swiglu.h"

#ifdef __SANITIZE_ADDRESS__
#define ARENA_POISONS
#elif defined __has_feature
#if __has_feature(address_sanitizer)
#define ARENA_POISONS
#endif
#endif

/* Under AddressSanitizer a poisoned gap follows each array, so that an overrun is reported, and
 * does not just spoil the next array. It is as long as a token's sums for one panel. */
#ifdef ARENA_POISONS
#include <sanitizer/asan_interface.h>
enum { ARENA_GAP = 4 * CACHE_LINE };
#else
enum { ARENA_GAP = 0 };
#endif

/* A layout function runs twice: on an empty arena to count, then on an open one to place. So a size
 * query cannot disagree with the call that it serves. */
typedef struct arena {
    uint8_t *base;
    size_t used;
    void *owned; /* what to free, if the caller gave no memory */
#ifdef ARENA_POISONS
    size_t room; /* after `base`: what closing unpoisons */
#endif
} arena;

/* Where the next array will start, or null while counting. */
static inline void *next_in_arena(const arena *space) {
    return space->base ? space->base + space->used : NULL;
}

/* It marks both the array and its gap, so an arena may be laid out again in another way. */
static inline void *take(arena *space, size_t bytes) {
    void *start = next_in_arena(space);
    const size_t with_gap = saturating_sum(round_up(bytes, CACHE_LINE), ARENA_GAP);
#ifdef ARENA_POISONS
    if (start) {
        __asan_poison_memory_region(start, with_gap);
        __asan_unpoison_memory_region(start, bytes);
    }
#endif
    space->used = saturating_sum(space->used, with_gap);
    return start;
}

/* What was counted, and room to align it. */
static inline size_t arena_bytes(const arena *counted) {
    return counted->used ? saturating_sum(counted->used, CACHE_LINE - 1) : 0;
}

/* Opens an arena of arena_bytes() in the caller's memory, or allocates if that is null. */
swiglu_status swiglu_open_arena(arena *space, void *memory, size_t bytes, const char *name);

/* Frees our own memory, or leaves the caller's without poison. */
void swiglu_close_arena(const arena *space);

#endif
