#include "gguf.h"

#include "refusal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { U8, I8, U16, I16, U32, I32, F32, BOOLEAN, STRING, ARRAY, U64, I64, F64, VALUE_TYPES };
static const uint8_t value_bytes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

enum { DEFAULT_ALIGNMENT = 32, MAX_ALIGNMENT = 1 << 30 };

/* ---- Taking from the front of what is left of the file --------------------------------------- */

static bool skip(byte_span *rest, uint64_t count, size_t item_bytes) {
    if (count > rest->size / item_bytes)
        return REFUSE("the file is truncated: it ends inside its GGUF header");
    rest->data += count * item_bytes;
    rest->size -= count * item_bytes;
    return true;
}

static bool take(byte_span *rest, void *value, size_t bytes) {
    const uint8_t *source = rest->data;
    if (!skip(rest, 1, bytes)) return false;
    memcpy(value, source, bytes);
    return true;
}

static bool take_string(byte_span *rest, gguf_string *string) {
    uint64_t length = 0;
    if (!take(rest, &length, sizeof length)) return false;
    *string = (gguf_string){(const char *)rest->data, length};
    return skip(rest, length, 1);
}

static bool take_count(byte_span *rest, const char *what, int limit, size_t *count) {
    uint64_t value = 0;
    if (!take(rest, &value, sizeof value)) return false;
    *count = value;
    return value <= (uint64_t)limit ||
           REFUSE("it declares %" PRIu64 " %s; the limit is %d", value, what, limit);
}

/* ---- The header's parts ---------------------------------------------------------------------- */

static bool take_version(byte_span *rest) {
    uint32_t version = 0;
    if (!gguf_has_magic(*rest)) return refuse_foreign(*rest, "GGUF");
    if (!skip(rest, 4, 1) || !take(rest, &version, sizeof version)) return false;
    if (version == 2 || version == 3) return true;
    if (version && version % 65536 == 0) return REFUSE("big-endian GGUF is not supported");
    return REFUSE("GGUF version %" PRIu32 " is not supported, only 2 and 3", version);
}

static bool take_array_header(byte_span *rest, gguf_entry *entry) {
    if (!take(rest, &entry->type, sizeof entry->type)) return false;
    if (entry->type == STRING)
        return take_count(rest, "strings in one array", GGUF_MAX_STRINGS, &entry->count);
    uint64_t count = 0;
    if (!take(rest, &count, sizeof count)) return false;
    entry->count = count;
    return true;
}

static bool skip_values(byte_span *rest, const gguf_entry *entry) {
    const int shown = entry->key.length < 100 ? (int)entry->key.length : 100;
    if (entry->type == ARRAY)
        return REFUSE("key %.*s holds nested arrays, which are not supported", shown,
                      entry->key.text);
    if (entry->type >= VALUE_TYPES)
        return REFUSE("key %.*s has the unknown value type %" PRIu32, shown, entry->key.text,
                      entry->type);
    if (entry->type != STRING) return skip(rest, entry->count, value_bytes[entry->type]);
    gguf_string ignored;
    for (size_t i = 0; i < entry->count; i++)
        if (!take_string(rest, &ignored)) return false;
    return true;
}

static bool take_entry(byte_span *rest, gguf_entry *entry) {
    if (!take_string(rest, &entry->key) || !take(rest, &entry->type, sizeof entry->type))
        return false;
    entry->is_array = entry->type == ARRAY;
    entry->count = 1;
    if (entry->is_array && !take_array_header(rest, entry)) return false;
    entry->values = *rest;
    if (!skip_values(rest, entry)) return false;
    entry->values.size -= rest->size;
    return true;
}

static bool take_metadata(byte_span *rest, size_t count, gguf_metadata *metadata) {
    metadata->entries = allocate_or_refuse(count, sizeof(gguf_entry));
    if (!metadata->entries) return false;
    for (; metadata->count < count; metadata->count++)
        if (!take_entry(rest, &metadata->entries[metadata->count])) return false;
    return true;
}

static bool take_shape(byte_span *rest, tensor *item) {
    uint32_t rank = 0;
    if (!take(rest, &rank, sizeof rank)) return false;
    if (rank > GGUF_MAX_RANK)
        return REFUSE("tensor %s has %" PRIu32 " dimensions; the limit is %d", item->name, rank,
                      GGUF_MAX_RANK);
    item->rank = rank;
    for (size_t axis = rank; axis-- > 0;) { /* GGUF lists the innermost first */
        uint64_t extent = 0;
        if (!take(rest, &extent, sizeof extent)) return false;
        item->shape[axis] = extent;
    }
    return true;
}

static bool take_type(byte_span *rest, tensor *item) {
    uint32_t id = 0;
    if (!take(rest, &id, sizeof id)) return false;
    if (id >= SWIGLU_I8_GROUPED)
        return REFUSE("tensor %s has the invalid type %" PRIu32, item->name, id);
    item->type = (swiglu_type)id;
    const swiglu_type_info type = swiglu_describe_type(item->type);
    (void)snprintf(item->type_name, sizeof item->type_name,
                   type.supported ? "%s" : "%s (id %" PRIu32 ")", type.name ? type.name : "unknown",
                   id);
    return true;
}

static bool take_tensor(byte_span *rest, tensor_table *tensors, uint64_t *offset) {
    gguf_string name;
    if (!take_string(rest, &name)) return false;
    tensor *item = tensor_add(tensors, name.text, name.length);
    return item && take_shape(rest, item) && take_type(rest, item) &&
           take(rest, offset, sizeof *offset);
}

static bool read_alignment(const gguf_metadata *metadata, size_t *alignment) {
    const double value =
        gguf_number_at(gguf_find(metadata, "general.alignment"), 0, DEFAULT_ALIGNMENT);
    *alignment = value >= 1 && value <= MAX_ALIGNMENT ? (size_t)value : 1;
    return *alignment % 8 == 0 ||
           REFUSE("general.alignment is %g; it must be a multiple of 8, up to 2^30", value);
}

static bool place(tensor *item, byte_span section, uint64_t offset, size_t alignment) {
    if (offset % alignment)
        return REFUSE("tensor %s is at offset %" PRIu64 ", which is no multiple of %zu", item->name,
                      offset, alignment);
    if (swiglu_describe_type(item->type).supported) return tensor_place(item, section, offset);
    return offset <= section.size ||
           REFUSE("the file is truncated: it ends before tensor %s", item->name);
}

/* Offsets count from the data section, whose start is known only after the last description. */
static bool take_tensors(byte_span file, byte_span *rest, size_t count, size_t alignment,
                         tensor_table *tensors) {
    const size_t first = tensors->count;
    uint64_t *offsets = allocate_or_refuse(count, sizeof *offsets);
    bool ok = offsets != NULL;
    for (size_t i = 0; ok && i < count; i++) ok = take_tensor(rest, tensors, &offsets[i]);
    const size_t padding = (alignment - ((file.size - rest->size) % alignment)) % alignment;
    ok = ok && (count == 0 || skip(rest, padding, 1));
    for (size_t i = 0; ok && i < count; i++)
        ok = place(&tensors->items[first + i], *rest, offsets[i], alignment);
    free(offsets);
    return ok;
}

bool gguf_has_magic(byte_span file) { return file.size >= 4 && memcmp(file.data, "GGUF", 4) == 0; }

bool gguf_parse(byte_span file, gguf_metadata *metadata, tensor_table *tensors) {
    *metadata = (gguf_metadata){0};
    byte_span rest = file;
    size_t tensor_count = 0, key_count = 0, alignment = 0;
    return take_version(&rest) && take_count(&rest, "tensors", TENSOR_MAX_COUNT, &tensor_count) &&
           take_count(&rest, "keys", GGUF_MAX_KEYS, &key_count) &&
           take_metadata(&rest, key_count, metadata) && read_alignment(metadata, &alignment) &&
           take_tensors(file, &rest, tensor_count, alignment, tensors);
}

void gguf_metadata_free(gguf_metadata *metadata) {
    free(metadata->entries);
    *metadata = (gguf_metadata){0};
}

/* ---- Looking values up ----------------------------------------------------------------------- */

bool gguf_text_is(gguf_string string, const char *text) {
    return string.length == strlen(text) && memcmp(string.text, text, string.length) == 0;
}

bool gguf_text_starts(gguf_string string, const char *start) {
    return string.length >= strlen(start) && memcmp(string.text, start, strlen(start)) == 0;
}

bool gguf_text_is_any(gguf_string string, const char *words) {
    for (const char *word = words; *word; word += strspn(word, " ")) {
        const size_t length = strcspn(word, " ");
        if (length == string.length && memcmp(word, string.text, length) == 0) return true;
        word += length;
    }
    return false;
}

const gguf_entry *gguf_find(const gguf_metadata *metadata, const char *key) {
    for (size_t i = 0; i < metadata->count; i++)
        if (gguf_text_is(metadata->entries[i].key, key)) return &metadata->entries[i];
    return NULL;
}

double gguf_number_at(const gguf_entry *entry, size_t index, double otherwise) {
    if (!entry || entry->type == STRING || index >= entry->count) return otherwise;
    union {
        uint64_t unsigned_integer; /* of any width, as the rest is zero */
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    const size_t bytes = value_bytes[entry->type];
    memcpy(&value, entry->values.data + (index * bytes), bytes);
    switch (entry->type) {
    case I8: return value.i8;
    case I16: return value.i16;
    case I32: return value.i32;
    case I64: return (double)value.i64;
    case F32: return value.f32;
    case F64: return value.f64;
    default: return (double)value.unsigned_integer;
    }
}

gguf_string gguf_text(const gguf_metadata *metadata, const char *key) {
    const gguf_entry *entry = gguf_find(metadata, key);
    gguf_string string = {"", 0};
    if (entry && entry->type == STRING && !entry->is_array) {
        byte_span rest = entry->values;
        take_string(&rest, &string);
    }
    return string;
}

gguf_string *gguf_strings(const gguf_metadata *metadata, const char *key, size_t *count) {
    const gguf_entry *entry = gguf_find(metadata, key);
    if (!entry || entry->type != STRING || !entry->is_array) {
        set_refusal("key %s is missing, or is no array of strings", key);
        return NULL;
    }
    gguf_string *strings = allocate_or_refuse(entry->count, sizeof *strings);
    byte_span rest = entry->values;
    for (size_t i = 0; strings && i < entry->count; i++) take_string(&rest, &strings[i]);
    *count = entry->count;
    return strings;
}
