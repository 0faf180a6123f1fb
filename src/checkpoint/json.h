#ifndef MODEL_JSON_H
#define MODEL_JSON_H

#include "file.h"

#include <cjson/cJSON.h>

enum { JSON_MAX_BYTES = 64 << 20 };

/* Each gives an object, which the caller deletes; or null and a refusal. */
cJSON *json_parse(byte_span text, const char *what);
cJSON *json_read(const char *path);

#endif
