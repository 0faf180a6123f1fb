/* Writes small safetensors and GGUF files, from the formats' specifications. */
#ifndef TESTS_MODEL_FILE_H
#define TESTS_MODEL_FILE_H

#include "program.h"

typedef struct buffer {
    uint8_t *data;
    size_t size;
} buffer;

typedef struct dims {
    size_t rank, at[3]; /* outermost first */
} dims;

#define VECTOR(n) ((dims){1, {n}})
#define MATRIX(rows, columns) ((dims){2, {rows, columns}})
#define STACK(count, rows, columns) ((dims){3, {count, rows, columns}})

/* A file under construction, in both formats at once. */
typedef struct fixture {
    buffer json, keys, descriptions, data;
    uint64_t key_count, tensor_count;
    swiglu_type type; /* of the tensors that are added next */
} fixture;

/* `architecture` is for GGUF, and may be null. */
fixture new_fixture(const char *architecture);

/* Stores the values in the fixture's type, and changes them to what was stored. */
void add_tensor(fixture *file, const char *name, dims shape, float *values);
float *add_random(fixture *file, const char *name, dims shape);

/* Zeros, of a type that the library need not know. */
void add_opaque(fixture *file, const char *name, dims shape, uint32_t id, const char *dtype);

/* Bytes as they are, for safetensors. */
void add_bytes(fixture *file, const char *name, dims shape, const char *dtype,
               const uint8_t *bytes);

void add_real(fixture *file, const char *key, float value);
void add_number(fixture *file, const char *key, uint32_t value);
void add_text(fixture *file, const char *key, const char *value);
void add_numbers(fixture *file, const char *key, size_t count, const int32_t *values);
void add_texts(fixture *file, const char *key, size_t count, const char *const *values);

/* `misalignment` is that of the data, in bytes. */
buffer as_safetensors(const fixture *file, size_t misalignment);
buffer as_gguf(const fixture *file);

/* The path's ending chooses the format. */
void save(const fixture *file, const char *path);

#endif
