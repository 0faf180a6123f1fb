#include "values.h"

#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void require_memory(bool granted) {
    if (!granted) die("out of memory for the report");
}

json_object *new_object(void) {
    json_object *object = json_object_new_object();
    require_memory(object);
    return object;
}

void put_value(json_object *object, const char *key, json_object *value) {
    require_memory(value && json_object_object_add(object, key, value) == 0);
}

json_object *put_object(json_object *object, const char *key) {
    json_object *member = new_object();
    put_value(object, key, member);
    return member;
}

json_object *put_array(json_object *object, const char *key) {
    json_object *member = json_object_new_array();
    put_value(object, key, member);
    return member;
}

void put_flag(json_object *object, const char *key, bool flag) {
    put_value(object, key, json_object_new_boolean(flag));
}

void put_null(json_object *object, const char *key) {
    require_memory(json_object_object_add(object, key, NULL) == 0);
}

void put_number(json_object *object, const char *key, double number) {
    if (!isfinite(number)) /* the tables still show what it was */
        put_value(object, key, json_object_new_double_s(number, "null"));
    else if (number == trunc(number) && fabs(number) < 0x1p53)
        put_value(object, key, json_object_new_int64((int64_t)number));
    else
        put_value(object, key, json_object_new_double(number));
}

/* Of the character that starts there, or 0 if RFC 3629 does not allow it. */
static size_t character_bytes(const unsigned char *at) {
    if (at[0] < 0x80) return 1;
    if (at[0] < 0xc2 || at[0] > 0xf4) return 0;
    size_t bytes = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    uint32_t code = at[0] & 0x7fu >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if (at[i] >> 6 != 2) return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool is_overlong = (bytes == 3 && code < 0x800) || (bytes == 4 && code < 0x10000);
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return is_overlong || is_surrogate || code > 0x10ffff ? 0 : bytes;
}

static json_object *new_text(const char *text) {
    static const char replacement[] = "\xef\xbf\xbd";
    char *valid = allocate(strlen(text) + 1, strlen(replacement)), *end = valid;
    while (*text) {
        size_t bytes = character_bytes((const unsigned char *)text);
        end = bytes ? mempcpy(end, text, bytes) : stpcpy(end, replacement);
        text += bytes ? bytes : 1;
    }
    json_object *value = json_object_new_string(valid);
    free(valid);
    return value;
}

void put_text(json_object *object, const char *key, const char *text) {
    put_value(object, key, new_text(text));
}

void append_value(json_object *array, json_object *value) {
    require_memory(value && json_object_array_add(array, value) == 0);
}

void append_text(json_object *array, const char *text) { append_value(array, new_text(text)); }
