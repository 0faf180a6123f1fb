/* Asking for weights before they are needed. Arithmetic between the loads leaves too few of them in
 * flight for the hardware's prefetcher to keep memory busy, so lines are mostly asked for
 * explicitly. A layout says which lines and how fast, and a kernel only reports its work as it
 * goes. */
#ifndef SWIGLU_KERNELS_PREFETCH_H
#define SWIGLU_KERNELS_PREFETCH_H

#include "formats/types.h"

/* Work is counted in multiply-adds. Each of these steps takes about as long, for one weight, as so
 * many tokens do. */
enum { DECODING_WORK = 1, EXPANDING_WORK = 1, WIDENING_WORK = 2, TURNING_WORK = 6 };
static inline size_t packing_work(const format *f) { return is_quantised(f) ? 1 : 3; }

/* The cache that a prefetch fills. */
typedef enum cache_level { INTO_L1, INTO_L2 } cache_level;

/* Four streams side by side, each a series of stretches of cache lines. Addresses are numbers and
 * not pointers, since they may lie past the end of an array, harmlessly. */
typedef struct prefetcher {
    uintptr_t address;
    size_t second, third; /* the distances to those streams. The fourth's is their sum */
    size_t left_in_stretch, stretches_after, stretch_lines, gap;
    int64_t work_to_next, work_per_line; /* a panel's work can overflow 32 bits */
    cache_level level;
} prefetcher;

#define NO_PREFETCHES ((prefetcher){.work_to_next = INT64_MAX})

/* GCC drops a call that it finds to have no effect, so these are always inlined. */
__attribute__((always_inline)) static inline void prefetch_line(uintptr_t address,
                                                                cache_level level) {
    const void *line = (const void *)address; /* NOLINT(performance-no-int-to-ptr) */
    if (level == INTO_L2) {
        __builtin_prefetch(line, 0, 2);
    } else {
        __asm__ volatile(""); /* or GCC moves this prefetch ahead of the test */
        __builtin_prefetch(line);
    }
}

/* For a kernel that knows its own stream. `bytes` is a literal, of at most 16 lines. */
__attribute__((always_inline)) static inline void prefetch_bytes(uintptr_t address, size_t bytes,
                                                                 cache_level level) {
#pragma GCC unroll 16
    for (size_t offset = 0; offset < bytes; offset += CACHE_LINE)
        prefetch_line(address + offset, level);
}

enum { PAGE_BYTES = 4096 };
static inline size_t lead_across_pages(size_t lead) { return 3 * (size_t)PAGE_BYTES + lead / 4; }

/* The same for one long stream, as four: while the reader goes through four pages, each of the next
 * four is fetched at a quarter of its pace, and with a quarter of the lead. Intel's own prefetcher
 * runs ahead in each page by itself, so more lines are on their way. */
__attribute__((always_inline)) static inline void prefetch_across_pages(uintptr_t reader,
                                                                        size_t lead, size_t bytes) {
    const size_t page = PAGE_BYTES;
    const uintptr_t address = reader + lead_across_pages(lead), done = address % (4 * page);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        prefetch_bytes(address - done + i * page + done / 4, bytes / 4, INTO_L1);
}

/* Reads a byte of each line, in order, and gives `from` for the real loads
 * to follow. AMD's own prefetcher follows only a stream whose lines are first asked for in order,
 * which neither a decoder nor the compiler keeps to. Out of order, a Zen 4 reads up to 45% less. */
__attribute__((always_inline)) static inline const uint8_t *touch_in_order(const uint8_t *from,
                                                                           size_t bytes) {
#pragma GCC unroll 64
    for (size_t end = CACHE_LINE; end < bytes + CACHE_LINE; end += CACHE_LINE)
        (void)*(const volatile uint8_t *)(from + min_size(end, bytes) - 1);
    __asm__ volatile("" : "+r"(from));
    return from;
}

__attribute__((always_inline)) static inline void prefetch_for(prefetcher *p, size_t work) {
    for (p->work_to_next -= (int64_t)work; p->work_to_next < 0;) {
        prefetch_line(p->address, p->level);
        prefetch_line(p->address + p->second, p->level);
        prefetch_line(p->address + p->third, p->level);
        prefetch_line(p->address + p->second + p->third, p->level);
        p->address += CACHE_LINE;
        p->work_to_next += p->work_per_line;
        if (__builtin_expect(--p->left_in_stretch > 0, 1)) continue;
        p->address += p->gap;
        p->left_in_stretch = p->stretch_lines;
        if (p->stretches_after-- == 0) p->work_to_next = INT64_MAX;
    }
}

/* A kernel works on a copy, which can stay in registers, and stores what has changed at its end. */
__attribute__((always_inline)) static inline void keep_progress(prefetcher *p,
                                                                const prefetcher *copy) {
    p->address = copy->address;
    p->left_in_stretch = copy->left_in_stretch;
    p->stretches_after = copy->stretches_after;
    p->work_to_next = copy->work_to_next;
}

#endif
