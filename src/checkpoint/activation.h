/* Which activation a layer has. Its tensors' names do not tell: Gemma's are Llama's. */
#ifndef MODEL_ACTIVATION_H
#define MODEL_ACTIVATION_H

#include "layers.h"

typedef struct activation_choice {
    swiglu_activation value;
    const char *name;
    const char *source; /* "--activation", "architecture", "config.json" or "default" */
} activation_choice;

/* `flag` is --activation's value, or null. */
bool activation_choose(const checkpoint *model, stack_kind stack, bool plain, const char *flag,
                       activation_choice *choice);

/* Whether this is a GGUF file of an architecture whose FFN can lack a gate. */
bool architecture_may_be_plain(const checkpoint *model);

#endif
