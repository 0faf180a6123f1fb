#include "messages.h"

#include <stdarg.h>
#include <stdio.h>

void log_line(enum ggml_log_level level, const char *format, ...) {
    char text[400];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);

    char line[sizeof "swiglu: \n" + sizeof text];
    snprintf(line, sizeof line, "swiglu: %s\n", text);
    ggml_log_callback callback;
    void *user_data;
    ggml.log_get(&callback, &user_data);
    callback(level, line, user_data);
}
