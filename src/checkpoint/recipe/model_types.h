/* The model types whose code in transformers does something that their config.json does not say. */
#ifndef MODEL_TYPES_H
#define MODEL_TYPES_H

#include "layers.h"

enum {
    ALWAYS = 1, /* the activation is in the code. Otherwise it is the class's default */
    GELU_IS_TANH = 2,
    HAS_NO_GATE = 4,
    NEVER_CLAMPED = 8,

    /* The entry is only about FFNs of this role. */
    ONLY_DENSE = 16,
    ONLY_ROUTED = 32
};

typedef struct model_type {
    const char *names;
    const char
        *stem_holds; /* optional: the entry is about such stems, which the section describes */
    const char *activation; /* optional */
    const char *layout;     /* optional: of a fused matrix */
    unsigned traits;
} model_type;

/* Never null: a type that does as its config.json says gets an empty entry. */
const model_type *model_type_of(const char *name, const ffn_site *site);

#endif
