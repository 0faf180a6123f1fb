#include "warnings.h"

#include "refusal.h"

#include <stdarg.h>
#include <stdio.h>

void add_warning(warning_list *list, const char *format, ...) {
    if (list->count == MAX_WARNINGS) return;
    char *text = list->texts[list->count++];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof list->texts[0], format, arguments);
    va_end(arguments);
    make_printable(text);
}
