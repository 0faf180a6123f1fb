#ifndef GENERATE_OPTIONS_H
#define GENERATE_OPTIONS_H

#include "llama.h"

typedef struct options {
    const char *model, *logits;
    size_t *ids; /* the caller frees it */
    size_t id_count, steps;
    bool print_ids, ignore_eos;
    llama_settings settings;
} options;

/* Exits after --help or --version. */
bool parse_options(int argc, char **argv, options *chosen);

#endif
