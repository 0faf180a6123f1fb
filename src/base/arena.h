/* Laying out arrays in one piece of memory, the caller's or our own. */
#ifndef SWIGLU_BASE_ARENA_H
#define SWIGLU_BASE_ARENA_H

#include "base/numbers.h"
#include "swiglu.h"

/* A layout function runs twice: on an empty arena to count, then on an open one to place. So a size
 * query cannot disagree with the call that it serves. */
typedef struct arena {
    uint8_t *base;
    size_t used;
    void *owned; /* what to free, if the caller gave no memory */
} arena;

static inline void *take(arena *space, size_t bytes) {
    void *start = space->base ? space->base + space->used : NULL;
    space->used = saturating_sum(space->used, round_up(bytes, CACHE_LINE));
    return start;
}

/* What was counted, and room to align it. */
static inline size_t arena_bytes(const arena *counted) {
    return counted->used ? saturating_sum(counted->used, CACHE_LINE - 1) : 0;
}

/* Opens an arena of arena_bytes() in the caller's memory, or allocates if that is null. */
swiglu_status swiglu_open_arena(arena *space, void *memory, size_t bytes, const char *name);
void swiglu_close_arena(const arena *space);

#endif
