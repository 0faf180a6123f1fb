#include "map.h"

#include <stdlib.h>

typedef struct entry {
    struct entry *next;
    uint64_t key;
    void *value;
} entry;

static entry **link_to(map *m, uint64_t key) {
    entry **link = &m->buckets[key % MAP_BUCKETS];
    while (*link && (*link)->key != key) link = &(*link)->next;
    return link;
}

void *map_get(map *m, uint64_t key) {
    const entry *found = *link_to(m, key);
    return found ? found->value : NULL;
}

void *map_remove(map *m, uint64_t key) {
    entry **link = link_to(m, key), *gone = *link;
    if (!gone) return NULL;
    void *value = gone->value;
    *link = gone->next;
    free(gone);
    return value;
}

bool map_put(map *m, uint64_t key, void *value) {
    entry **bucket = &m->buckets[key % MAP_BUCKETS], *added = malloc(sizeof *added);
    if (!added) return false;
    *added = (entry){.next = *bucket, .key = key, .value = value};
    *bucket = added;
    return true;
}

void map_clear(map *m, void (*release)(void *)) {
    for (size_t i = 0; i < MAP_BUCKETS; i++)
        for (entry *gone = m->buckets[i]; gone; gone = m->buckets[i]) {
            m->buckets[i] = gone->next;
            if (release) release(gone->value);
            free(gone);
        }
}
