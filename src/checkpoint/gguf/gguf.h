/* Reads GGUF, versions 2 and 3, where it lies in memory. */
#ifndef MODEL_GGUF_H
#define MODEL_GGUF_H

#include "tensor.h"

enum { GGUF_MAX_KEYS = 1 << 16, GGUF_MAX_RANK = 4, GGUF_MAX_STRINGS = 1 << 24 };

/* Not terminated: print it with "%.*s". */
typedef struct gguf_string {
    const char *text;
    size_t length;
} gguf_string;

/* A single value, or an array of `count`. */
typedef struct gguf_entry {
    gguf_string key;
    uint32_t type;
    bool is_array;
    size_t count;
    byte_span values;
} gguf_entry;

typedef struct gguf_metadata {
    gguf_entry *entries;
    size_t count;
} gguf_metadata;

bool gguf_has_magic(byte_span file);

/* Adds the file's tensors to the table. Free both outputs, even after a failure. */
bool gguf_parse(byte_span file, gguf_metadata *metadata, tensor_table *tensors);
void gguf_metadata_free(gguf_metadata *metadata);

const gguf_entry *gguf_find(const gguf_metadata *metadata, const char *key);

/* Element `index` of an entry of any numeric type; `otherwise` if it is null or has none. */
double gguf_number_at(const gguf_entry *entry, size_t index, double otherwise);

/* Empty, if the key is missing or holds no string. */
gguf_string gguf_text(const gguf_metadata *metadata, const char *key);
bool gguf_text_is(gguf_string string, const char *text);
bool gguf_text_starts(gguf_string string, const char *start);
bool gguf_text_is_any(gguf_string string, const char *words); /* separated by spaces */

/* The strings of an array, which the caller frees; or null and a refusal. */
gguf_string *gguf_strings(const gguf_metadata *metadata, const char *key, size_t *count);

#endif
