/* Building the report's JSON so that it stays valid, whatever the values. */
#ifndef BENCH_VALUES_H
#define BENCH_VALUES_H

#include <json_object.h>
#include <stdbool.h>

json_object *new_object(void);

/* Each of these adds a member. */
void put_value(json_object *object, const char *key, json_object *value); /* and owns it */
json_object *put_object(json_object *object, const char *key);
json_object *put_array(json_object *object, const char *key);
void put_flag(json_object *object, const char *key, bool flag);
void put_null(json_object *object, const char *key);

/* A whole number is written without a point. One that is not finite is written as null. */
void put_number(json_object *object, const char *key, double number);

/* A byte that is no part of a UTF-8 character becomes U+FFFD. Paths and files may hold any. */
void put_text(json_object *object, const char *key, const char *text);

void append_value(json_object *array, json_object *value); /* and owns it */
void append_text(json_object *array, const char *text);

#endif
