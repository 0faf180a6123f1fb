/* Which files a path stands for. It may name a file, one shard of several, an index or a folder. */
#ifndef MODEL_PARTS_H
#define MODEL_PARTS_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum { MAX_PARTS = 4096 };

typedef struct part_list {
    char folder[PATH_MAX]; /* empty, or ending in a slash */
    char **names;
    size_t count;
    size_t missing; /* shards that are not there. One shard is often all that a user fetches */
    struct json_object *index; /* optional: says which shard holds each tensor */
} part_list;

/* Free the list even after a failure. */
bool parts_find(const char *path, part_list *parts);
void parts_free(part_list *parts);

typedef struct path_text {
    char text[PATH_MAX + NAME_MAX + 1];
} path_text;

path_text parts_path(const part_list *parts, const char *name);

#endif
