#include "text.h"

#include <errno.h>
#include <string.h>

#include "../must.h"

enum { LEAST_BYTES = 100, MOST_BYTES = 1 << 30 };

text text_read(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) die("cannot open %s: %s", path, strerror(errno));
    uint8_t *bytes = NULL;
    size_t length = 0;
    /* The size is not asked for first, as a pipe has none. */
    for (size_t room = 1 << 16; !feof(file); room *= 2) {
        if (length > MOST_BYTES) die("%s is over the limit of 1 GiB", path);
        if (room > MOST_BYTES) room = MOST_BYTES + 1;
        uint8_t *grown = realloc(bytes, room);
        if (!grown) die("out of memory for %s", path);
        bytes = grown;
        length += fread(bytes + length, 1, room - length, file);
        if (ferror(file)) die("cannot read %s: %s", path, strerror(errno));
    }
    fclose(file);
    if (length < LEAST_BYTES)
        die("%s has %zu bytes, and training needs at least %d", path, length, LEAST_BYTES);
    return (text){bytes, length - length / 10, length / 10};
}

void text_sample(const text *corpus, uint64_t *random, size_t count, window *windows) {
    for (size_t i = 0; i < count; i++) {
        *random = *random * 6364136223846793005u + 1442695040888963407u; /* Knuth's MMIX */
        const uint64_t start = (*random >> 32) * (corpus->training_length - CONTEXT) >> 32;
        memcpy(&windows[i], corpus->bytes + start, sizeof *windows);
    }
}

void text_held_out(const text *corpus, size_t first, size_t count, size_t total, window *windows) {
    for (size_t i = 0; i < count; i++) {
        const uint64_t start = (uint64_t)(first + i) * (corpus->held_out_length - CONTEXT) / total;
        memcpy(&windows[i], corpus->bytes + corpus->training_length + start, sizeof *windows);
    }
}
