/* Spreading a prefetcher's quota over a kernel's steps. */
#ifndef SWIGLU_KERNELS_PREFETCH_H
#define SWIGLU_KERNELS_PREFETCH_H

#include "kernels/table.h"
#include "simd/vector.h"

typedef struct pacer {
    prefetcher lines;
    size_t per_step;
} pacer;

INLINE pacer start_pacing(const prefetcher *ahead, size_t steps) {
    return (pacer){*ahead, pieces(ahead->quota, max_size(steps, 1))};
}

INLINE void prefetch_step(pacer *pace) {
    prefetcher *p = &pace->lines;
    size_t count = min_size(pace->per_step, p->quota);
    p->quota -= count;
    for (; count > 0; count--) {
        UNROLLED for (size_t stream = 0; stream < STRIPS; stream++) {
            prefetch_address(p->address + stream * p->stream_stride);
        }
        p->address += CACHE_LINE;
        if (--p->left_in_run == 0) {
            p->left_in_run = p->run_lines;
            p->address += p->gap;
        }
    }
}

INLINE void stop_pacing(const pacer *pace, prefetcher *ahead) { *ahead = pace->lines; }

#endif
