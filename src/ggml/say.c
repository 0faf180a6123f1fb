#include "say.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void say(const char *format, ...) {
    char line[1200];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "%s\n", line);
    const char *path = getenv("SWIGLU_GGML_STATUS");
    FILE *status = path ? fopen(path, "a") : NULL;
    if (!status) return;
    fprintf(status, "%s\n", line);
    fclose(status);
}
