#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[256];

void swiglu_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

swiglu_status swiglu_blame(swiglu_status status, const char *what, size_t index) {
    if (status == SWIGLU_OK) return status;
    char reason[sizeof message];
    memcpy(reason, message, sizeof reason);
    return FAIL(status, "%s %zu: %s", what, index, reason);
}

const char *swiglu_last_error(void) { return message; }
