#include "parts.h"

#include "json.h"
#include "refusal.h"
#include "text.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

path_text parts_path(const part_list *parts, const char *name) {
    path_text path;
    (void)snprintf(path.text, sizeof path.text, "%s%.*s", parts->folder, NAME_MAX, name);
    return path;
}

/* An index names a file once for each tensor, so the list is kept sorted and without repeats. */
static bool add(part_list *parts, const char *name) {
    size_t low = 0;
    for (size_t high = parts->count; low < high;) {
        const size_t middle = (low + high) / 2;
        const int order = strcmp(parts->names[middle], name);
        if (order == 0) return true;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (parts->count == MAX_PARTS)
        return REFUSE("there are more files than the limit of %d", MAX_PARTS);
    char *copy = copy_text(name, strlen(name));
    if (!copy) return false;
    memmove(parts->names + low + 1, parts->names + low, (parts->count++ - low) * sizeof(char *));
    parts->names[low] = copy;
    return true;
}

/* ---- Shards: model-00002-of-00004.safetensors ------------------------------------------------ */

/* Where "-of-00004" starts, or null. `stem` is the length of what comes before the number. */
static const char *shard_tail(const char *name, size_t *stem) {
    for (const char *tail = strstr(name, "-of-"); tail; tail = strstr(tail + 1, "-of-")) {
        *stem = (size_t)(tail - name);
        while (*stem > 0 && isdigit((unsigned char)name[*stem - 1])) --*stem;
        if (name + *stem < tail && isdigit((unsigned char)tail[4])) return tail;
    }
    return NULL;
}

static bool are_one_model(const char *a, const char *b) {
    size_t a_stem = 0, b_stem = 0;
    const char *a_tail = shard_tail(a, &a_stem), *b_tail = shard_tail(b, &b_stem);
    return a_tail && b_tail && a_stem == b_stem && strncmp(a, b, a_stem) == 0 &&
           strcmp(a_tail, b_tail) == 0;
}

/* Adds the models in the folder; or, given a shard, only that one's siblings. */
static bool add_from_folder(part_list *parts, const char *shard) {
    const path_text path = parts_path(parts, ".");
    struct dirent **entries = NULL;
    const int count = scandir(path.text, &entries, NULL, NULL);
    if (count < 0) return REFUSE("cannot list %s: %s", path.text, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const bool is_model =
            name[0] != '.' && (ends_with(name, ".safetensors") || ends_with(name, ".gguf"));
        if (shard ? are_one_model(name, shard) : is_model) ok = ok && add(parts, name);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

/* An index beside the shards says what the missing ones hold. Another model's does not count. */
static void find_index(part_list *parts, const char *shard, size_t stem) {
    char name[NAME_MAX + 32];
    (void)snprintf(name, sizeof name, "%.*s.safetensors.index.json", stem ? (int)stem - 1 : 0,
                   shard);
    json_object *index = json_read(parts_path(parts, name).text);
    json_walk first = json_members(json_member(index, "weight_map"));
    if (json_next(&first) && json_text(first.value) && are_one_model(json_text(first.value), shard))
        parts->index = index;
    else
        json_object_put(index);
}

static bool add_with_siblings(part_list *parts, const char *name) {
    size_t stem = 0;
    const char *tail = shard_tail(name, &stem);
    if (!tail) return add(parts, name);
    const size_t total = strtoul(tail + strlen("-of-"), NULL, 10);
    if (!add_from_folder(parts, name)) return false;
    parts->missing = total > parts->count ? total - parts->count : 0;
    if (parts->missing) find_index(parts, name, stem);
    return true;
}

/* ---- An index, and a folder ------------------------------------------------------------------ */

static bool exists(const part_list *parts, const char *name) {
    return access(parts_path(parts, name).text, F_OK) == 0;
}

static void drop_missing(part_list *parts) {
    const size_t listed = parts->count;
    parts->count = 0;
    for (size_t i = 0; i < listed; i++) {
        if (exists(parts, parts->names[i]))
            parts->names[parts->count++] = parts->names[i];
        else
            free(parts->names[i]);
    }
    parts->missing = listed - parts->count;
}

static bool add_from_index(part_list *parts, const char *name) {
    const path_text path = parts_path(parts, name);
    json_object *map = json_member(parts->index = json_read(path.text), "weight_map");
    if (!parts->index) return false;
    bool ok = json_object_is_type(map, json_type_object) ||
              REFUSE("%s is neither a model nor an index with a weight_map", path.text);
    for (json_walk entry = json_members(map); ok && json_next(&entry);) {
        const char *file = json_text(entry.value);
        ok = file && !strchr(file, '/')
                 ? add(parts, file)
                 : REFUSE("%s maps %s to no file beside it", path.text, entry.key);
    }
    if (!ok) return false;
    drop_missing(parts);
    return parts->count > 0 || REFUSE("none of the files that %s lists is there", path.text);
}

static bool add_only_model(part_list *parts) {
    static const char single[] = "model.safetensors", index[] = "model.safetensors.index.json";
    if (exists(parts, single)) return add(parts, single);
    if (exists(parts, index)) return add_from_index(parts, index);
    if (!add_from_folder(parts, NULL)) return false;
    if (parts->count == 0) return REFUSE("%s holds no .safetensors or .gguf file", parts->folder);
    for (size_t i = 1; i < parts->count; i++)
        if (!are_one_model(parts->names[0], parts->names[i]))
            return REFUSE("%s holds several models, such as %s and %s; name one", parts->folder,
                          parts->names[0], parts->names[i]);
    return add_with_siblings(parts, parts->names[0]);
}

bool parts_find(const char *path, part_list *parts) {
    *parts = (part_list){.names = allocate_or_refuse(MAX_PARTS, sizeof(char *))};
    struct stat status;
    if (!parts->names) return false;
    if (stat(path, &status) != 0) return REFUSE("cannot open %s: %s", path, strerror(errno));
    if (S_ISDIR(status.st_mode)) {
        (void)snprintf(parts->folder, PATH_MAX, "%s%s", path, ends_with(path, "/") ? "" : "/");
        return add_only_model(parts);
    }
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    (void)snprintf(parts->folder, PATH_MAX, "%.*s", (int)(name - path), path);
    return ends_with(name, ".json") ? add_from_index(parts, name) : add_with_siblings(parts, name);
}

void parts_free(part_list *parts) {
    for (size_t i = 0; i < parts->count; i++) free(parts->names[i]);
    free(parts->names);
    json_object_put(parts->index);
    *parts = (part_list){0};
}
