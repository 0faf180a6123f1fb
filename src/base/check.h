/* Checks on the caller's arrays, made before anything is written. */
#ifndef SWIGLU_BASE_CHECK_H
#define SWIGLU_BASE_CHECK_H

#include <math.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    READ = 0,
    WRITTEN = 1,
    OPTIONAL = 2, /* may be null */
    IN_PLACE = 4  /* an output and an input that both have this may be the very same array */
};

typedef struct array {
    const char *name;
    const void *data;
    size_t rows;
    size_t width, stride; /* in elements; stride 0 is dense */
    size_t element_bytes;
    unsigned use;
} array;

static inline array floats(const char *name, const void *data, size_t rows, size_t width,
                           size_t stride, unsigned use) {
    return (array){name, data, rows, width, stride, sizeof(float), use};
}

static inline array raw_bytes(const char *name, const void *data, size_t size, unsigned use) {
    return (array){name, data, 1, size, 0, 1, use};
}

enum { MAX_ARRAYS = 48 };

/* The arrays of one call. Set `count` to 0 to start. */
typedef struct array_list {
    size_t count;
    array items[MAX_ARRAYS];
} array_list;

/* Refuses an array that is null, has a short stride, is too large for the address space, or
 * overlaps one in the list when either is written. Otherwise adds it, unless the list is full.
 * An empty one may be null. */
swiglu_status swiglu_check_array(array_list *list, array item);

/* The same for a buffer that may be null, of which `needed` bytes are used. */
swiglu_status swiglu_check_buffer(array_list *list, const char *name, const void *data,
                                  size_t given, size_t needed, unsigned use);

/* Refuses a size that no object can have, such as one that overflowed in saturating_sum() or
 * saturating_product(). */
swiglu_status swiglu_check_size(const char *name, size_t bytes);

/* Refuses a field that is set though it means nothing to `user`. */
static inline swiglu_status check_unset(bool set, const char *name, const char *user) {
    return set ? BAD_ARGUMENT("%s is set, but means nothing to %s", name, user) : SWIGLU_OK;
}

/* By its bits: a caller's flush-to-zero mode must not turn a tiny value into the default. */
static inline bool is_set(float value) { return (bits_of(value) << 1) != 0; }

static inline swiglu_status check_finite(const char *name, float value) {
    return isfinite(value) ? SWIGLU_OK : BAD_ARGUMENT("%s is %g", name, (double)value);
}

static inline swiglu_status check_dimension(const char *name, size_t value) {
    return value ? SWIGLU_OK : BAD_ARGUMENT("%s is 0", name);
}

#endif
