/* What the user's variables ask for. */
#ifndef SWIGLU_GGML_SETTINGS_H
#define SWIGLU_GGML_SETTINGS_H

#include <stdbool.h>

extern struct settings {
    bool exact;
    enum { PACK_AS_GGML_WOULD, PACK_NOTHING, PACK_EVERYTHING } pack;
} settings;

/* If it gives false, it has said on stderr which value it does not know. */
bool read_settings(void);

#endif
