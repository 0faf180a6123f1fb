#include "checkpoint.h"

#include "refusal.h"
#include "safetensors.h"

#include <stdlib.h>
#include <string.h>

static bool refuse_foreign(byte_span file) {
    static const struct {
        const char *start, *what;
    } kinds[] = {
        {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the model"},
        {"PK\x03\x04", "a zip archive, such as a PyTorch .bin or .pth"},
        {"<!DOCTYPE", "a web page"},
        {"<!doctype", "a web page"},
        {"tjgg", "in the GGML format that GGUF replaced"},
    };
    if (file.size == 0) return REFUSE("the file is empty");
    for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++) {
        const size_t length = strlen(kinds[i].start);
        if (file.size >= length && memcmp(file.data, kinds[i].start, length) == 0)
            return REFUSE("it is not a safetensors or GGUF file, but %s", kinds[i].what);
    }
    if (file.size <= 8)
        return REFUSE("it is truncated, or not a safetensors or GGUF file: it has only %zu bytes",
                      file.size);
    return REFUSE("it is not a safetensors or GGUF file");
}

bool checkpoint_add(checkpoint *model, byte_span file) {
    if (!gguf_has_magic(file))
        return safetensors_is_likely(file) ? safetensors_parse(file, &model->tensors)
                                           : refuse_foreign(file);
    gguf_metadata metadata;
    const bool ok = gguf_parse(file, &metadata, &model->tensors);
    if (model->architecture.length == 0) /* only the first shard has it */
        model->architecture = gguf_text(&metadata, "general.architecture");
    gguf_metadata_free(&metadata);
    model->is_gguf = true;
    return ok;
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
    return tensor_table_sort(&model->tensors) || REFUSE("%s: %s", path, last_refusal());
}

void checkpoint_close(checkpoint *model) {
    for (size_t i = 0; model->files && i < model->parts.count; i++) unmap_file(&model->files[i]);
    free(model->files);
    tensor_table_free(&model->tensors);
    parts_free(&model->parts);
}
