/* The tensors of a checkpoint by name, whatever the format of its files. */
#ifndef MODEL_TENSOR_H
#define MODEL_TENSOR_H

#include "file.h"
#include "swiglu.h"

enum { TENSOR_MAX_COUNT = 1 << 20, TENSOR_MAX_NAME = 512, TENSOR_MAX_RANK = 8 };

typedef struct tensor {
    char *name;
    size_t rank;
    size_t shape[TENSOR_MAX_RANK]; /* outermost first, as in PyTorch */
    char type_name[24];
    swiglu_type type;
    /* Null if the library lacks the type. Otherwise the whole tensor lies inside the file, though
     * in safetensors it may not be aligned. */
    const uint8_t *data;
    byte_span stored; /* in safetensors: its bytes, whatever its type */
} tensor;

typedef struct tensor_table {
    tensor *items;
    size_t count, capacity;
} tensor_table;

/* A zeroed tensor of that name, valid until the next one is added; or null and a refusal. */
tensor *tensor_add(tensor_table *table, const char *name, size_t name_length);

/* The size that its type and shape imply. */
bool tensor_bytes(const tensor *item, size_t *bytes);

/* Points it at `offset` in a file's data section, unless it would reach past the end. */
bool tensor_place(tensor *item, byte_span section, uint64_t offset);

/* Call this once all are added, before tensor_find. It refuses a name that appears twice. */
bool tensor_table_sort(tensor_table *table);
void tensor_table_free(tensor_table *table);

/* The tensor whose name is stem + ending, or null. */
const tensor *tensor_find(const tensor_table *table, const char *stem, const char *ending);

/* The index of the first tensor whose name starts with `stem`, if any does. The others follow. */
size_t tensor_first_under(const tensor_table *table, const char *stem);

/* Refuses a type that the library lacks, by name. */
bool tensor_is_usable(const tensor *item);

/* How many values it has, or 0 if that overflows. */
size_t tensor_elements(const tensor *item);

/* Value `index` of a float tensor that holds `count` factors for whole matrices. It refuses 0,
 * which the library would take for 1. */
bool tensor_read_scale(const tensor *item, size_t count, size_t index, float *scale);

typedef struct shape_text {
    char text[(TENSOR_MAX_RANK * 22) + 3];
} shape_text;

/* "[1536, 576]" */
shape_text tensor_shape_text(const tensor *item);

#endif
