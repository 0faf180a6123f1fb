#include "text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && strcmp(text + length - tail, ending) == 0;
}

static int folded(char letter) { return letter == '_' ? '-' : tolower((unsigned char)letter); }

bool list_has(const char *list, const char *word, size_t length) {
    for (const char *at = list; *at; at += strspn(at, " ")) {
        const size_t listed = strcspn(at, " ");
        size_t same = 0;
        while (same < listed && same < length && folded(at[same]) == folded(word[same])) same++;
        if (same == listed && same == length) return true;
        at += listed;
    }
    return false;
}

bool is_any_of(const char *word, const char *list) { return list_has(list, word, strlen(word)); }

bool holds_any_of(const char *text, const char *list) {
    for (const char *word = list; *word; word += strspn(word, " ")) {
        const size_t length = strcspn(word, " ");
        for (const char *at = text; *at; at++)
            if (strncasecmp(at, word, length) == 0) return true;
        word += length;
    }
    return false;
}
