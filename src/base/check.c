#include "base/check.h"

#if defined(__FAST_MATH__) && !defined(SWIGLU_ONE_FILE)
#error "swiglu needs IEEE arithmetic: build src/swiglu.c, or leave out -ffast-math and -Ofast"
#endif

static size_t row_bytes(const array *a) { return saturating_product(a->width, a->element_bytes); }
static size_t stride_bytes(const array *a) {
    return saturating_product(a->stride, a->element_bytes);
}

static size_t extent(const array *a) {
    return saturating_sum(saturating_product(a->rows - 1, stride_bytes(a)), row_bytes(a));
}

static bool touches_a_row(const array *a, uintptr_t begin, uintptr_t end) {
    const uintptr_t start = (uintptr_t)a->data;
    const uintptr_t first_end = start + row_bytes(a);
    const size_t row = begin < first_end ? 0 : (begin - first_end) / stride_bytes(a) + 1;
    return row < a->rows && start + row * stride_bytes(a) < end;
}

/* Exact, so arrays may lie in each other's padding. */
static bool overlap(const array *a, const array *b) {
    const uintptr_t a_start = (uintptr_t)a->data;
    const uintptr_t b_start = (uintptr_t)b->data;
    if (a_start >= b_start + extent(b) || b_start >= a_start + extent(a)) return false;
    for (size_t row = 0; row < a->rows; row++) {
        const uintptr_t begin = a_start + row * stride_bytes(a);
        if (touches_a_row(b, begin, begin + row_bytes(a))) return true;
    }
    return false;
}

static bool may_share(const array *a, const array *b) {
    if (!((a->use | b->use) & WRITTEN)) return true;
    const bool same = a->data == b->data && a->width == b->width && a->rows == b->rows &&
                      (a->rows == 1 || a->stride == b->stride);
    return same && (a->use & b->use & (IN_PLACE | WRITTEN)) == IN_PLACE;
}

/* A gradient has the stride of its value. */
static const char *stride_owner(const char *name) {
    return strcmp(name, "dy") == 0 || strcmp(name, "dhidden") == 0 ? name + 1 : name;
}

swiglu_status swiglu_check_array(array_list *list, array item) {
    item.stride = or_default(item.stride, item.width);
    if (item.stride < item.width)
        return BAD_ARGUMENT("%s%s is %zu, but a row takes %zu", stride_owner(item.name),
                            item.element_bytes == 1 ? ".row_stride_bytes" : "_stride", item.stride,
                            item.width);
    if (item.rows == 0 || item.width == 0 || (!item.data && (item.use & OPTIONAL)))
        return SWIGLU_OK;
    REQUIRE(item.data, item.name);
    if (extent(&item) > PTRDIFF_MAX)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "the size of %s overflows: %zu rows with stride %zu",
                    item.name, item.rows, item.stride);
    for (size_t i = 0; i < list->count; i++) {
        const array *other = &list->items[i];
        if (!may_share(&item, other) && overlap(&item, other))
            return FAIL(SWIGLU_ERROR_OVERLAP, "%s (%zu bytes at %p) overlaps %s (%zu bytes at %p)",
                        item.name, extent(&item), item.data, other->name, extent(other),
                        other->data);
    }
    if (list->count == MAX_ARRAYS)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "%s is one more than the %d arrays that a call takes",
                    item.name, MAX_ARRAYS);
    list->items[list->count++] = item;
    return SWIGLU_OK;
}

swiglu_status swiglu_check_buffer(array_list *list, const char *name, const void *data,
                                  size_t given, size_t needed, unsigned use) {
    if (!data)
        return given ? BAD_ARGUMENT("%s is null, but %s_bytes is %zu", name, name, given)
                     : SWIGLU_OK;
    if (given < needed)
        return FAIL(SWIGLU_ERROR_BUFFER, "%s_bytes is %zu, but %zu are needed", name, given,
                    needed);
    return swiglu_check_array(list, raw_bytes(name, data, needed, use));
}

swiglu_status swiglu_check_size(const char *name, size_t bytes) {
    if (bytes <= PTRDIFF_MAX) return SWIGLU_OK;
    return FAIL(SWIGLU_ERROR_TOO_LARGE, "the size of %s overflows: it is over %td bytes", name,
                (ptrdiff_t)PTRDIFF_MAX);
}
