#include "json.h"

#include "refusal.h"

#include <json_tokener.h>
#include <stdlib.h>
#include <string.h>

static json_object *parse_terminated(json_tokener *tokener, const char *text, const char *what) {
    static const char byte_order_mark[] = "\xef\xbb\xbf"; /* which editors on Windows write */
    if (strncmp(text, byte_order_mark, 3) == 0) text += 3;
    json_object *root = json_tokener_parse_ex(tokener, text, -1);
    const size_t end = json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) != json_tokener_success || end < strlen(text))
        set_refusal("%s is not valid JSON, near byte %zu", what, end);
    else if (!json_object_is_type(root, json_type_object))
        set_refusal("%s is not a JSON object", what);
    else
        return root;
    json_object_put(root);
    return NULL;
}

json_object *json_parse(byte_span text, const char *what) {
    if (text.size > JSON_MAX_BYTES) {
        set_refusal("%s has %zu bytes; the limit is %d", what, text.size, JSON_MAX_BYTES);
        return NULL;
    }
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener) {
        set_refusal("out of memory for %s", what);
        return NULL;
    }
    char *copy = copy_text(text.size ? (const char *)text.data : "", text.size);
    json_object *root = copy ? parse_terminated(tokener, copy, what) : NULL;
    free(copy);
    json_tokener_free(tokener);
    return root;
}

json_object *json_read(const char *path) {
    byte_span file;
    if (!map_file(path, &file)) return NULL;
    json_object *root = json_parse(file, path);
    unmap_file(&file);
    return root;
}

json_object *json_member(const json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

json_object *json_element(const json_object *array, size_t index) {
    return json_object_is_type(array, json_type_array) ? json_object_array_get_idx(array, index)
                                                       : NULL;
}

const char *json_text(json_object *value) {
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

double json_number(const json_object *value, double otherwise) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double)
               ? json_object_get_double(value)
               : otherwise;
}

json_walk json_members(json_object *object) {
    if (!json_object_is_type(object, json_type_object))
        return (json_walk){.at = json_object_iter_init_default(),
                           .end = json_object_iter_init_default()};
    return (json_walk){.at = json_object_iter_begin(object), .end = json_object_iter_end(object)};
}

bool json_next(json_walk *walk) {
    if (json_object_iter_equal(&walk->at, &walk->end)) return false;
    walk->key = json_object_iter_peek_name(&walk->at);
    walk->value = json_object_iter_peek_value(&walk->at);
    json_object_iter_next(&walk->at);
    return true;
}
