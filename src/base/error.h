/* The per-thread error message. */
#ifndef SWIGLU_BASE_ERROR_H
#define SWIGLU_BASE_ERROR_H

#include "swiglu.h"

/* MinGW's GCC takes `printf` to mean Microsoft's old one, which lacks %zu. */
#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_DIALECT gnu_printf
#else
#define PRINTF_DIALECT printf
#endif

__attribute__((format(PRINTF_DIALECT, 1, 2), cold)) void swiglu_set_error(const char *format, ...);

/* Puts "`what` `index`: " before the message, unless the status is OK. Gives the status. */
swiglu_status swiglu_blame(swiglu_status status, const char *what, size_t index);

/* Records the message and gives the status. A macro, so that analysers see that it is not OK. */
#define FAIL(status, ...) (swiglu_set_error(__VA_ARGS__), (status))
#define BAD_ARGUMENT(...) FAIL(SWIGLU_ERROR_ARGUMENT, __VA_ARGS__)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const swiglu_status tried = (call);                                                        \
        if (tried != SWIGLU_OK) return tried;                                                      \
    } while (0)

#define REQUIRE(pointer, name) TRY((pointer) ? SWIGLU_OK : BAD_ARGUMENT("%s is null", name))

#endif
