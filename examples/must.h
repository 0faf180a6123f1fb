/* The examples' error handling. An engine would pass the status up instead. */
#ifndef EXAMPLES_MUST_H
#define EXAMPLES_MUST_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <swiglu.h>

__attribute__((format(printf, 1, 2))) _Noreturn static inline void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static inline void must(swiglu_status status) {
    if (status != SWIGLU_OK) die("%s", swiglu_last_error());
}

/* Zeroed memory, and never null. */
static inline void *must_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) die("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

#endif
