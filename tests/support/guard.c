#include "guard.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { FILL = 0xff, CANARY = 0xfe };

typedef struct region {
    struct region *next;
    uint8_t *pages, *buffer; /* the accessible pages, and the buffer within them */
    size_t pages_bytes, buffer_bytes;
    bool writable;
} region;

static region *regions;
static guard_position position;

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

void guard_side(guard_position side) { position = side; }

void *guarded(size_t bytes) {
    const size_t page = page_bytes(), inner = (bytes + page - 1) / page * page;
    uint8_t *mapping = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_that(mapping != MAP_FAILED, "cannot map %zu bytes", bytes);
    uint8_t *pages = mapping + page;
    uint8_t *buffer = position == GUARD_BEFORE ? pages : pages + inner - bytes;
    if (inner) assert_int_equal(mprotect(pages, inner, PROT_READ | PROT_WRITE), 0);
    memset(pages, CANARY, inner);
    memset(buffer, FILL, bytes);

    region *added = malloc(sizeof *added);
    assert_that(added, "out of memory");
    *added = (region){regions, pages, buffer, inner, bytes, true};
    regions = added;
    return buffer;
}

float *guarded_floats(size_t n) { return guarded(n * sizeof(float)); }

float *guarded_rows(size_t rows, size_t columns, size_t stride) {
    return guarded_floats(floats_in_rows(rows, columns, stride));
}

void *guarded_copy(const void *source, size_t bytes) {
    return memcpy(guarded(bytes), source, bytes);
}

static bool all_canaries(const uint8_t *begin, const uint8_t *end) {
    return begin == end || (*begin == CANARY && !memcmp(begin, begin + 1, end - begin - 1));
}

static bool is_intact(const region *r) {
#ifdef TESTS_HAVE_ASAN
    assert_that(!__asan_region_is_poisoned(r->pages, r->pages_bytes),
                "a buffer of %zu bytes was left poisoned", r->buffer_bytes);
#endif
    return !r->writable || (all_canaries(r->pages, r->buffer) &&
                            all_canaries(r->buffer + r->buffer_bytes, r->pages + r->pages_bytes));
}

static void protect(const void *buffer, int protection) {
    if (!buffer) return;
    region *r = regions;
    while (r && (uintptr_t)buffer - (uintptr_t)r->pages > r->pages_bytes) r = r->next;
    assert_that(r, "%p is in no guarded buffer", buffer);
    assert_that(is_intact(r), "something wrote beside a buffer of %zu bytes", r->buffer_bytes);
    if (r->pages_bytes) assert_int_equal(mprotect(r->pages, r->pages_bytes, protection), 0);
    r->writable = false;
}

void make_read_only(const void *buffer) { protect(buffer, PROT_READ); }

void make_inaccessible(const void *buffer) { protect(buffer, PROT_NONE); }

uint64_t guarded_checksum(void) {
    uint64_t sum = 0;
    for (const region *r = regions; r; r = r->next)
        for (size_t i = 0; r->writable && i < r->pages_bytes; i += sizeof(uint64_t)) {
            uint64_t word = 0;
            memcpy(&word, r->pages + i, sizeof word);
            sum = (sum ^ (sum >> 29) ^ word) * 0x9e3779b97f4a7c15;
        }
    return sum;
}

void release_guarded(void) {
    release_temporaries();
    while (regions) {
        const region last = *regions;
        const bool intact = is_intact(&last);
        free(regions);
        regions = last.next;
        munmap(last.pages - page_bytes(), last.pages_bytes + 2 * page_bytes());
        assert_that(intact, "something wrote beside a buffer of %zu bytes", last.buffer_bytes);
    }
}
