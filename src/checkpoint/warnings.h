/* What a reader had to guess or leave out, for its caller to print. */
#ifndef MODEL_WARNINGS_H
#define MODEL_WARNINGS_H

#include <stddef.h>

enum { MAX_WARNINGS = 8 }; /* later ones are dropped */

typedef struct warning_list {
    char texts[MAX_WARNINGS][768];
    size_t count;
} warning_list;

__attribute__((format(printf, 2, 3))) void add_warning(warning_list *list, const char *format, ...);

#endif
