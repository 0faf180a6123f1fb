#include "safetensors.h"

#include "json.h"
#include "refusal.h"
#include "text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

/* A double holds every whole number below 2^53. */
static bool read_sizes(const json_object *array, size_t limit, size_t *sizes, size_t *count) {
    if (!json_object_is_type(array, json_type_array) || json_object_array_length(array) > limit)
        return false;
    *count = json_object_array_length(array);
    for (size_t i = 0; i < *count; i++) {
        const double value = json_number(json_element(array, i), -1);
        if (!(value >= 0 && value < 0x1p53) || (double)(size_t)value != value) return false;
        sizes[i] = (size_t)value;
    }
    return true;
}

static bool find_float_type(const char *dtype, swiglu_type *type) {
    static const struct {
        const char *dtype;
        swiglu_type type;
    } types[] = {{"F32", SWIGLU_F32},
                 {"F16", SWIGLU_F16},
                 {"BF16", SWIGLU_BF16},
                 {"F8_E4M3", SWIGLU_F8_E4M3}};
    for (size_t i = 0; i < sizeof types / sizeof types[0]; i++) {
        *type = types[i].type;
        if (strcmp(dtype, types[i].dtype) == 0) return swiglu_describe_type(*type).supported;
    }
    return false;
}

static bool read_tensor(const json_object *entry, byte_span section, tensor *item) {
    const char *dtype = json_text(json_member(entry, "dtype"));
    const json_object *shape = json_member(entry, "shape");
    const json_object *offsets = json_member(entry, "data_offsets");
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
    item->stored = (byte_span){section.data + range[0], range[1] - range[0]};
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
    json_object *header = json_parse((byte_span){rest.data, length}, "its header");
    if (!header) return false;
    const byte_span section = {rest.data + length, rest.size - length};
    bool ok = true;
    for (json_walk entry = json_members(header); ok && json_next(&entry);) {
        if (strcmp(entry.key, "__metadata__") == 0) continue;
        tensor *item = tensor_add(tensors, entry.key, strlen(entry.key));
        ok = item && read_tensor(entry.value, section, item);
    }
    json_object_put(header);
    return ok;
}

static bool is_nvfp4(const tensor_table *tensors, const tensor *item) {
    const char *weight = strstr(item->name, ".weight");
    if (!weight || !is_any_of(weight, ".weight .weight_packed") ||
        strcmp(item->type_name, "U8") != 0 || item->rank != 2)
        return false;
    char stem[TENSOR_MAX_NAME + 1];
    (void)snprintf(stem, sizeof stem, "%.*s", (int)(weight - item->name), item->name);
    const tensor *scales = tensor_find(tensors, stem, ".weight_scale");
    return scales && scales->data && scales->type == SWIGLU_F8_E4M3 && scales->rank == 2 &&
           scales->shape[0] == item->shape[0] && 8 * scales->shape[1] == item->shape[1] &&
           item->stored.size == 8 * scales->stored.size;
}

void safetensors_find_nvfp4(tensor_table *tensors) {
    if (!swiglu_describe_type(SWIGLU_NVFP4).supported) return;
    for (size_t i = 0; i < tensors->count; i++) {
        tensor *item = &tensors->items[i];
        if (!is_nvfp4(tensors, item)) continue;
        item->type = SWIGLU_NVFP4;
        item->shape[1] *= 2;
        item->data = item->stored.data;
        (void)snprintf(item->type_name, sizeof item->type_name, "NVFP4");
    }
}
