/* Buffers between two inaccessible pages. A buffer touches one of them, so that an overrun on
 * that side faults; a write on the other side is found when the buffer is released.
 * For the main thread only. */
#ifndef TESTS_GUARD_H
#define TESTS_GUARD_H

#include <stddef.h>
#include <stdint.h>

#include "temporary.h"

#ifdef __SANITIZE_ADDRESS__
#define TESTS_HAVE_ASAN
#elif defined __has_feature
#if __has_feature(address_sanitizer)
#define TESTS_HAVE_ASAN
#endif
#endif

#ifdef TESTS_HAVE_ASAN
#include <sanitizer/asan_interface.h>
enum { POISONED_GAP = 256 }; /* after each array that the library lays out */
#else
enum { POISONED_GAP = 0 };
#endif

typedef enum guard_position { GUARD_AFTER, GUARD_BEFORE } guard_position;

/* Which page later buffers touch. Each test starts with GUARD_AFTER. */
void guard_side(guard_position side);

/* New buffers are full of 0xff, which is NaN in every float type. */
void *guarded(size_t bytes);
float *guarded_floats(size_t n);
float *guarded_rows(size_t rows, size_t columns, size_t stride); /* ends with its last row */
void *guarded_copy(const void *source, size_t bytes);

void make_read_only(const void *buffer);
void make_inaccessible(const void *buffer); /* as if freed */

uint64_t guarded_checksum(void); /* of every buffer that is still writable */
void release_guarded(void);      /* all of them, and the temporaries */

static inline size_t stride_or(size_t stride, size_t dense) { return stride ? stride : dense; }

static inline size_t floats_in_rows(size_t rows, size_t columns, size_t stride) {
    return rows ? (rows - 1) * stride_or(stride, columns) + columns : 0;
}

#endif
