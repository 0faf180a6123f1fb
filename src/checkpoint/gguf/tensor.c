#include "tensor.h"

#include "refusal.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(tensor_table *table) {
    if (table->count < table->capacity) return true;
    if (table->count == TENSOR_MAX_COUNT)
        return REFUSE("there are more tensors than the limit of %d", TENSOR_MAX_COUNT);
    const size_t capacity = table->capacity ? 2 * table->capacity : 16;
    tensor *items = realloc(table->items, capacity * sizeof *items);
    if (!items) return REFUSE("out of memory for %zu tensors", capacity);
    table->items = items;
    table->capacity = capacity;
    return true;
}

static bool check_name(const char *name, size_t length) {
    if (length > TENSOR_MAX_NAME)
        return REFUSE("a tensor's name has %zu bytes; the limit is %d", length, TENSOR_MAX_NAME);
    return !memchr(name, 0, length) || REFUSE("the name of tensor %s holds a zero byte", name);
}

tensor *tensor_add(tensor_table *table, const char *name, size_t name_length) {
    if (!check_name(name, name_length) || !make_room(table)) return NULL;
    char *copy = copy_text(name, name_length);
    if (!copy) return NULL;
    make_printable(copy);
    table->items[table->count] = (tensor){.name = copy};
    return &table->items[table->count++];
}

bool tensor_bytes(const tensor *item, size_t *bytes) {
    const swiglu_type_info type = swiglu_describe_type(item->type);
    const size_t columns = item->rank ? item->shape[item->rank - 1] : 1;
    if (columns % type.block_length)
        return REFUSE("tensor %s has rows of %zu, which is no multiple of %s's block of %zu",
                      item->name, columns, type.name, type.block_length);
    bool overflow = __builtin_mul_overflow(columns / type.block_length, type.block_bytes, bytes);
    for (size_t axis = 0; axis + 1 < item->rank; axis++)
        overflow |= __builtin_mul_overflow(*bytes, item->shape[axis], bytes);
    return !overflow || REFUSE("the size of tensor %s overflows: its shape is %s", item->name,
                               tensor_shape_text(item).text);
}

bool tensor_place(tensor *item, byte_span section, uint64_t offset) {
    size_t bytes = 0;
    if (!tensor_bytes(item, &bytes)) return false;
    if (offset > section.size || bytes > section.size - offset)
        return REFUSE("the file is truncated: tensor %s needs %zu bytes at offset %" PRIu64
                      ", but there are only %zu bytes of data",
                      item->name, bytes, offset, section.size);
    item->data = section.data + offset;
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const tensor *)a)->name, ((const tensor *)b)->name);
}

bool tensor_table_sort(tensor_table *table) {
    if (table->count) qsort(table->items, table->count, sizeof(tensor), compare_names);
    for (size_t i = 1; i < table->count; i++)
        if (compare_names(&table->items[i - 1], &table->items[i]) == 0)
            return REFUSE("tensor %s appears twice", table->items[i].name);
    return true;
}

void tensor_table_free(tensor_table *table) {
    for (size_t i = 0; i < table->count; i++) free(table->items[i].name);
    free(table->items);
    *table = (tensor_table){0};
}

const tensor *tensor_find(const tensor_table *table, const char *stem, const char *ending) {
    char name[TENSOR_MAX_NAME + 1];
    const int length = snprintf(name, sizeof name, "%s%s", stem, ending);
    if (length > TENSOR_MAX_NAME || table->count == 0) return NULL;
    return bsearch(&(tensor){.name = name}, table->items, table->count, sizeof(tensor),
                   compare_names);
}

size_t tensor_first_under(const tensor_table *table, const char *stem) {
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (strcmp(table->items[middle].name, stem) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool tensor_is_usable(const tensor *item) {
    return item->data ||
           REFUSE("tensor %s has the unsupported type %s", item->name, item->type_name);
}

size_t tensor_elements(const tensor *item) {
    size_t count = 1;
    for (size_t axis = 0; axis < item->rank; axis++)
        if (__builtin_mul_overflow(count, item->shape[axis], &count)) return 0;
    return count;
}

bool tensor_read_scale(const tensor *item, size_t count, size_t index, float *scale) {
    if (!tensor_is_usable(item)) return false;
    const swiglu_type_info type = swiglu_describe_type(item->type);
    if (type.block_length > 1 || tensor_elements(item) != count)
        return REFUSE("tensor %s is %s %s, which is not one scale for each matrix", item->name,
                      item->type_name, tensor_shape_text(item).text);
    float aligned = 0;
    memcpy(&aligned, item->data + (index * type.block_bytes), type.block_bytes);
    const swiglu_matrix stored = {.data = &aligned, .type = item->type};
    return accepted(swiglu_decode(&stored, 1, 1, scale)) &&
           (isnormal(*scale) || REFUSE("tensor %s scales a matrix by %g", item->name, *scale));
}

shape_text tensor_shape_text(const tensor *item) {
    shape_text shape = {"["};
    size_t used = 1;
    for (size_t axis = 0; axis < item->rank; axis++)
        used += (size_t)snprintf(shape.text + used, sizeof shape.text - used, "%s%zu",
                                 axis ? ", " : "", item->shape[axis]);
    shape.text[used] = ']';
    return shape;
}
