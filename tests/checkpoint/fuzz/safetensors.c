#include "safetensors.h"

#include "explore.h"

#include <stdlib.h>
#include <string.h>

static void parse(byte_span file) {
    checkpoint model = {0};
    if (safetensors_parse(file, &model.tensors)) explore(&model);
    checkpoint_close(&model);
}

/* Nearly every edit of the header changes its length, and the file is then refused at once. So each
 * input is also tried with the length mended: up to the first "}}", where a header ends. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parse((byte_span){data, size});
    uint64_t length = 0;
    const uint8_t *end =
        size > sizeof length ? memmem(data + sizeof length, size - sizeof length, "}}", 2) : NULL;
    uint8_t *mended = end ? malloc(size) : NULL;
    if (!mended) return 0;
    length = (uint64_t)(end + 2 - data) - sizeof length;
    memcpy(mended, data, size);
    memcpy(mended, &length, sizeof length);
    parse((byte_span){mended, size});
    free(mended);
    return 0;
}
