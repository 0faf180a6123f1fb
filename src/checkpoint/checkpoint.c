#include "checkpoint.h"

#include "json.h"
#include "refusal.h"
#include "safetensors.h"

#include <stdlib.h>
#include <string.h>

bool checkpoint_add(checkpoint *model, byte_span file) {
    if (!gguf_has_magic(file))
        return safetensors_is_likely(file) ? safetensors_parse(file, &model->tensors)
                                           : refuse_foreign(file, "safetensors or GGUF");
    gguf_metadata keys;
    const bool ok = gguf_parse(file, &keys, &model->tensors);
    const double shards = gguf_number_at(gguf_find(&keys, "split.count"), 0, 0);
    if (shards > (double)model->parts.count && shards <= MAX_PARTS) /* a shard was renamed */
        model->parts.missing = (size_t)shards - model->parts.count;
    if (!model->keys.entries && gguf_find(&keys, "general.architecture"))
        model->keys = keys;
    else
        gguf_metadata_free(&keys);
    model->is_gguf = true;
    return ok;
}

static bool list_absent(checkpoint *model) {
    json_object *map = model->parts.missing ? json_member(model->parts.index, "weight_map") : NULL;
    for (json_walk entry = json_members(map); json_next(&entry);)
        if (!tensor_find(&model->tensors, entry.key, "") &&
            !tensor_add(&model->absent, entry.key, strlen(entry.key)))
            return false;
    return tensor_table_sort(&model->absent);
}

bool checkpoint_finish(checkpoint *model) {
    if (!tensor_table_sort(&model->tensors)) return false;
    if (!model->is_gguf) safetensors_find_nvfp4(&model->tensors);
    return list_absent(model);
}

bool checkpoint_open(const char *path, checkpoint *model) {
    *model = (checkpoint){0};
    if (!parts_find(path, &model->parts)) return false;
    model->files = allocate_or_refuse(model->parts.count, sizeof *model->files);
    if (!model->files) return false;
    for (size_t i = 0; i < model->parts.count; i++) {
        const path_text part = parts_path(&model->parts, model->parts.names[i]);
        if (!map_file(part.text, &model->files[i])) return false;
        if (!checkpoint_add(model, model->files[i]))
            return REFUSE("%s: %s", part.text, last_refusal());
    }
    return checkpoint_finish(model) || REFUSE("%s: %s", path, last_refusal());
}

void checkpoint_close(checkpoint *model) {
    for (size_t i = 0; model->files && i < model->parts.count; i++) unmap_file(&model->files[i]);
    free(model->files);
    tensor_table_free(&model->tensors);
    tensor_table_free(&model->absent);
    gguf_metadata_free(&model->keys);
    parts_free(&model->parts);
}
