#include "model_file.h"

#include <stdio.h>

enum { CAPACITY = 1 << 18, ALIGNMENT = 32 };
enum { GGUF_U32 = 4, GGUF_I32 = 5, GGUF_F32 = 6, GGUF_STRING = 8, GGUF_ARRAY = 9 };

static buffer new_buffer(void) { return (buffer){guarded(CAPACITY), 0}; }

static void put(buffer *to, const void *data, size_t size) {
    assert_true(to->size + size <= CAPACITY);
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

static void put32(buffer *to, uint32_t value) { put(to, &value, sizeof value); }
static void put64(buffer *to, uint64_t value) { put(to, &value, sizeof value); }

static void put_string(buffer *to, const char *text) {
    put64(to, strlen(text));
    put(to, text, strlen(text));
}

static void pad(buffer *to, size_t remainder, char filler) {
    while (to->size % ALIGNMENT != remainder) put(to, &filler, 1);
}

fixture new_fixture(const char *architecture) {
    fixture file = {new_buffer(), new_buffer(), new_buffer(), new_buffer(), 0, 0, SWIGLU_F32};
    static const char start[] = "{\"__metadata__\":{\"format\":\"pt\"}";
    put(&file.json, start, strlen(start));
    if (architecture) add_text(&file, "general.architecture", architecture);
    return file;
}

/* ---- Tensors --------------------------------------------------------------------------------- */

static size_t elements(dims shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < shape.rank; axis++) count *= shape.at[axis];
    return count;
}

static void add_stored(fixture *file, const char *name, dims shape, uint32_t id, const char *dtype,
                       buffer stored) {
    pad(&file->data, 0, 0);
    char entry[1024];
    int used = sprintf(entry, ",\"%s\":{\"dtype\":\"%s\",\"shape\":", name, dtype);
    for (size_t axis = 0; axis < shape.rank; axis++)
        used += sprintf(entry + used, "%c%zu", axis ? ',' : '[', shape.at[axis]);
    used += sprintf(entry + used, "],\"data_offsets\":[%zu,%zu]}", file->data.size,
                    file->data.size + stored.size);
    put(&file->json, entry, (size_t)used);

    put_string(&file->descriptions, name);
    put32(&file->descriptions, (uint32_t)shape.rank);
    for (size_t axis = shape.rank; axis-- > 0;) put64(&file->descriptions, shape.at[axis]);
    put32(&file->descriptions, id);
    put64(&file->descriptions, file->data.size);
    put(&file->data, stored.data, stored.size);
    file->tensor_count++;
}

void add_tensor(fixture *file, const char *name, dims shape, float *values) {
    const swiglu_type_info type = swiglu_describe_type(file->type);
    const size_t count = elements(shape), bytes = count / type.block_length * type.block_bytes;
    const buffer stored = {guarded(bytes), bytes};
    const swiglu_encoding encoding = {
        .type = file->type, .rows = 1, .columns = count, .values = values, .threads = 1};
    assert_ok(swiglu_encode(&encoding, stored.data, bytes));
    assert_ok(
        swiglu_decode(&(swiglu_matrix){.data = stored.data, .type = file->type}, 1, count, values));
    add_stored(file, name, shape, file->type, type.name, stored);
}

float *add_random(fixture *file, const char *name, dims shape) {
    float *values = random_floats(elements(shape), 0.5f);
    add_tensor(file, name, shape, values);
    return values;
}

void add_opaque(fixture *file, const char *name, dims shape, uint32_t id, const char *dtype) {
    const size_t bytes = elements(shape);
    add_stored(file, name, shape, id, dtype, (buffer){memset(guarded(bytes), 0, bytes), bytes});
}

void add_bytes(fixture *file, const char *name, dims shape, const char *dtype,
               const uint8_t *bytes) {
    add_stored(file, name, shape, 0, dtype,
               (buffer){guarded_copy(bytes, elements(shape)), elements(shape)});
}

/* ---- GGUF's keys ----------------------------------------------------------------------------- */

static buffer *start_key(fixture *file, const char *key, uint32_t type) {
    file->key_count++;
    put_string(&file->keys, key);
    put32(&file->keys, type);
    return &file->keys;
}

static buffer *start_array(fixture *file, const char *key, uint32_t type, size_t count) {
    put32(start_key(file, key, GGUF_ARRAY), type);
    put64(&file->keys, count);
    return &file->keys;
}

void add_number(fixture *file, const char *key, uint32_t value) {
    put32(start_key(file, key, GGUF_U32), value);
}

void add_real(fixture *file, const char *key, float value) {
    put(start_key(file, key, GGUF_F32), &value, sizeof value);
}

void add_text(fixture *file, const char *key, const char *value) {
    put_string(start_key(file, key, GGUF_STRING), value);
}

void add_numbers(fixture *file, const char *key, size_t count, const int32_t *values) {
    put(start_array(file, key, GGUF_I32, count), values, count * sizeof *values);
}

void add_texts(fixture *file, const char *key, size_t count, const char *const *values) {
    buffer *keys = start_array(file, key, GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) put_string(keys, values[i]);
}

/* ---- Files ----------------------------------------------------------------------------------- */

buffer as_safetensors(const fixture *file, size_t misalignment) {
    buffer out = new_buffer();
    put64(&out, 0);
    put(&out, file->json.data, file->json.size);
    put(&out, "}", 1);
    pad(&out, misalignment, ' ');
    const uint64_t header_bytes = out.size - sizeof header_bytes;
    memcpy(out.data, &header_bytes, sizeof header_bytes);
    put(&out, file->data.data, file->data.size);
    return out;
}

buffer as_gguf(const fixture *file) {
    buffer out = new_buffer();
    put(&out, "GGUF", 4);
    put32(&out, 3);
    put64(&out, file->tensor_count);
    put64(&out, file->key_count);
    put(&out, file->keys.data, file->keys.size);
    put(&out, file->descriptions.data, file->descriptions.size);
    pad(&out, 0, 0);
    put(&out, file->data.data, file->data.size);
    return out;
}

void save(const fixture *file, const char *path) {
    const buffer bytes = strstr(path, ".gguf") ? as_gguf(file) : as_safetensors(file, 0);
    write_file(path, bytes.data, bytes.size);
}
