/* Why the last call failed. Readers return false and never print, so that they can be fuzzed. */
#ifndef MODEL_REFUSAL_H
#define MODEL_REFUSAL_H

#include "swiglu.h"

#include <stdbool.h>

const char *last_refusal(void);

/* An argument may be last_refusal(), to say where that happened. */
__attribute__((format(printf, 1, 2))) void set_refusal(const char *format, ...);

/* A macro, so that analysers see that it is false. */
#define REFUSE(...) (set_refusal(__VA_ARGS__), false)

/* Passes the library's own message on. */
static inline bool accepted(swiglu_status status) {
    return status == SWIGLU_OK || REFUSE("%s", swiglu_last_error());
}

/* Zeroed memory for `count` items, which may be none; or null and a refusal. */
void *allocate_or_refuse(size_t count, size_t item_bytes);

/* A copy of a string that lacks its terminator; or null and a refusal. */
char *copy_text(const char *text, size_t length);

/* Replaces control characters, so that a name from a file cannot drive the terminal. */
void make_printable(char *text);

#endif
