/* A model of several parts describes each in an object of its own in config.json. */
#ifndef MODEL_SECTIONS_H
#define MODEL_SECTIONS_H

#include "json.h"

typedef struct section {
    json_object *keys;
    json_object *inherited; /* optional: where to look for an activation that `keys` lacks */
    /* Optional: a word of the stem that the section does not account for, so that the FFN may be a
     * head's or another tower's. It ends at a dot. */
    const char *stray_word;
} section;

/* The section that describes the tensors under `stem`. */
section section_for(json_object *config, const char *stem);

#endif
