#include "safetensors.h"

#include "json.h"
#include "refusal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

/* A double holds every whole number below 2^53. */
static bool read_sizes(const cJSON *array, size_t limit, size_t *sizes, size_t *count) {
    if (!cJSON_IsArray(array)) return false;
    *count = 0;
    for (const cJSON *item = array->child; item; item = item->next) {
        const double value = cJSON_GetNumberValue(item);
        if (*count == limit || !(value >= 0 && value < 0x1p53) || (double)(size_t)value != value)
            return false;
        sizes[(*count)++] = (size_t)value;
    }
    return true;
}

static bool find_float_type(const char *dtype, swiglu_type *type) {
    static const struct {
        const char *dtype;
        swiglu_type type;
    } types[] = {{"F32", SWIGLU_F32}, {"F16", SWIGLU_F16}, {"BF16", SWIGLU_BF16}};
    for (size_t i = 0; i < sizeof types / sizeof types[0]; i++) {
        *type = types[i].type;
        if (strcmp(dtype, types[i].dtype) == 0) return true;
    }
    return false;
}

static bool read_tensor(const cJSON *entry, byte_span section, tensor *item) {
    const char *dtype = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
    const cJSON *shape = cJSON_GetObjectItemCaseSensitive(entry, "shape");
    const cJSON *offsets = cJSON_GetObjectItemCaseSensitive(entry, "data_offsets");
    size_t range[2], count = 0, bytes = 0;
    if (!dtype) return REFUSE("tensor %s has no dtype", item->name);
    if (!read_sizes(shape, TENSOR_MAX_RANK, item->shape, &item->rank))
        return REFUSE("the shape of tensor %s is not a list of at most %d sizes", item->name,
                      TENSOR_MAX_RANK);
    if (!read_sizes(offsets, 2, range, &count) || count != 2 || range[0] > range[1])
        return REFUSE("the data_offsets of tensor %s are not a start and an end", item->name);
    if (range[1] > section.size)
        return REFUSE("the file is truncated: tensor %s ends at offset %zu, but there are only %zu "
                      "bytes of data",
                      item->name, range[1], section.size);
    (void)snprintf(item->type_name, sizeof item->type_name, "%s", dtype);
    if (!find_float_type(dtype, &item->type)) return true; /* a fault only if it is needed */
    if (!tensor_bytes(item, &bytes)) return false;
    if (bytes != range[1] - range[0])
        return REFUSE("tensor %s has %zu bytes, but %s %s needs %zu", item->name,
                      range[1] - range[0], dtype, tensor_shape_text(item).text, bytes);
    return tensor_place(item, section, range[0]);
}

bool safetensors_is_likely(byte_span file) {
    return file.size > LENGTH_BYTES && file.data[LENGTH_BYTES] == '{';
}

bool safetensors_parse(byte_span file, tensor_table *tensors) {
    if (!safetensors_is_likely(file)) return REFUSE("it is not a safetensors file");
    uint64_t length = 0;
    memcpy(&length, file.data, LENGTH_BYTES);
    const byte_span rest = {file.data + LENGTH_BYTES, file.size - LENGTH_BYTES};
    if (length > rest.size)
        return REFUSE("the file is truncated: its header needs %" PRIu64 " bytes, but only %zu "
                      "follow",
                      length, rest.size);
    cJSON *header = json_parse((byte_span){rest.data, length}, "its header");
    if (!header) return false;
    const byte_span section = {rest.data + length, rest.size - length};
    bool ok = true;
    for (const cJSON *entry = header->child; ok && entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0) continue;
        tensor *item = tensor_add(tensors, entry->string, strlen(entry->string));
        ok = item && read_tensor(entry, section, item);
    }
    cJSON_Delete(header);
    return ok;
}
