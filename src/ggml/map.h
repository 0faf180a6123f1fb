/* A hash table from numbers to pointers, for some thousand entries. Zeros are an empty one. */
#ifndef SWIGLU_GGML_MAP_H
#define SWIGLU_GGML_MAP_H

#include <stdbool.h>
#include <stdint.h>

enum { MAP_BUCKETS = 251 };
typedef struct map {
    struct entry *buckets[MAP_BUCKETS];
} map;

/* Null if the key is absent. */
void *map_get(map *m, uint64_t key);
void *map_remove(map *m, uint64_t key);

/* For a key that is absent. It fails if there is no memory. */
bool map_put(map *m, uint64_t key, void *value);

/* `release` is optional, and is called with each value. */
void map_clear(map *m, void (*release)(void *));

#endif
