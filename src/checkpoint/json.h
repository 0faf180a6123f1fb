#ifndef MODEL_JSON_H
#define MODEL_JSON_H

#include "file.h"

#include <json_object.h>
#include <json_object_iterator.h>

enum { JSON_MAX_BYTES = 64 << 20, JSON_MAX_DEPTH = 1000 };

/* Each gives an object, which the caller puts; or null and a refusal. They take Infinity and NaN,
 * as Python writes them. */
json_object *json_parse(byte_span text, const char *what);
json_object *json_read(const char *path);

/* These take any value, null too. They give null, or `otherwise`, if it is of another kind. */
json_object *json_member(const json_object *object, const char *key);
json_object *json_element(const json_object *array, size_t index);
const char *json_text(json_object *value);
double json_number(const json_object *value, double otherwise);

/* for (json_walk w = json_members(object); json_next(&w);) sees each key and value. */
typedef struct json_walk {
    const char *key;
    json_object *value;
    struct json_object_iterator at, end;
} json_walk;

json_walk json_members(json_object *object);
bool json_next(json_walk *walk);

#endif
