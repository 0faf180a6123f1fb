#include "json.h"

#include "refusal.h"

#include <stdlib.h>

cJSON *json_parse(byte_span text, const char *what) {
    if (text.size > JSON_MAX_BYTES) {
        set_refusal("%s has %zu bytes; the limit is %d", what, text.size, JSON_MAX_BYTES);
        return NULL;
    }
    /* A terminated copy lets cJSON refuse whatever follows the object. */
    char *copy = copy_text(text.size ? (const char *)text.data : "", text.size);
    if (!copy) return NULL;
    const char *end = copy;
    cJSON *root = cJSON_ParseWithOpts(copy, &end, true);
    if (!root) {
        set_refusal("%s is not valid JSON, near byte %td", what, end - copy);
    } else if (!cJSON_IsObject(root)) {
        set_refusal("%s is not a JSON object", what);
        cJSON_Delete(root);
        root = NULL;
    }
    free(copy);
    return root;
}

cJSON *json_read(const char *path) {
    byte_span file;
    if (!map_file(path, &file)) return NULL;
    cJSON *root = json_parse(file, path);
    unmap_file(&file);
    return root;
}
