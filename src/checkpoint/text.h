/* Matching names. A `list` is of words that spaces separate. */
#ifndef MODEL_TEXT_H
#define MODEL_TEXT_H

#include <stdbool.h>
#include <stddef.h>

bool starts_with(const char *text, const char *start);
bool ends_with(const char *text, const char *ending);

/* Whether the list has the word, in any case, and with _ for -. */
bool list_has(const char *list, const char *word, size_t length);
bool is_any_of(const char *word, const char *list);

/* Whether a word of the list occurs anywhere in the text, in any case. */
bool holds_any_of(const char *text, const char *list);

#endif
