#include "explore.h"

#include <stdlib.h>

/* The look-ups that swiglu-generate makes. */
static void read_values(const gguf_metadata *metadata) {
    size_t count = 0;
    for (size_t i = 0; i < metadata->count; i++)
        (void)gguf_number_at(&metadata->entries[i], metadata->entries[i].count - 1, 0);
    free(gguf_strings(metadata, "tokenizer.ggml.tokens", &count));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    checkpoint model = {.is_gguf = true};
    if (gguf_parse((byte_span){data, size}, &model.keys, &model.tensors)) {
        read_values(&model.keys);
        explore(&model);
    }
    checkpoint_close(&model);
    return 0;
}
