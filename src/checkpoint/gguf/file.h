/* Whole files: mapped for reading, and written all at once or not at all. */
#ifndef MODEL_FILE_H
#define MODEL_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Checkpoints are little-endian, and are used where they lie."
#endif

typedef struct byte_span {
    const uint8_t *data;
    size_t size;
} byte_span;

/* An empty file gives an empty span. */
bool map_file(const char *path, byte_span *file);
void unmap_file(byte_span *file);

/* Drops a part of a mapped file from this process's memory. It can still be read afterwards. */
void release_pages(byte_span part);

/* Refuses a file that is not of `formats`, and says what it is where that can be told. */
bool refuse_foreign(byte_span file, const char *formats);

/* On failure, whatever was at `path` is still there. Pipes and devices are written directly. */
bool replace_file(const char *path, const void *data, size_t size);

bool is_same_file(const char *path, const char *other);

#endif
