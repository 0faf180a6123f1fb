#include "refusal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char message[8192];

const char *last_refusal(void) { return message; }

void set_refusal(const char *format, ...) {
    char next[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(next, sizeof next, format, arguments);
    va_end(arguments);
    make_printable(next);
    memcpy(message, next, strlen(next) + 1);
}

void *allocate_or_refuse(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes ? item_bytes : 1);
    if (!memory) set_refusal("out of memory for %zu items of %zu bytes", count, item_bytes);
    return memory;
}

char *copy_text(const char *text, size_t length) {
    char *copy = allocate_or_refuse(length + 1, 1);
    if (copy) memcpy(copy, text, length);
    return copy;
}

void make_printable(char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == '\x7f') *text = '?';
}
