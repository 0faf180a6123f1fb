#ifndef SWIGLU_GGML_MESSAGES_H
#define SWIGLU_GGML_MESSAGES_H

#include "imports.h"

/* Writes one line to the program's ggml log. */
__attribute__((format(printf, 2, 3))) void log_line(enum ggml_log_level level, const char *format,
                                                    ...);

#endif
