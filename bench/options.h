/* The command line, parsed. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <swiglu.h>

enum { MAX_LIST = 32 };

/* An empty list means that the flag was not given. */
typedef struct number_list {
    size_t count;
    size_t values[MAX_LIST];
} number_list;

typedef struct name_list {
    size_t count;
    const char *values[MAX_LIST];
} name_list;

/* Each string is as the user typed it, or null. */
typedef struct model_options {
    const char *path;
    const char *activation;
    const char *input, *output; /* both or neither */
    bool has_layer;
    size_t layer;
    bool list;
} model_options;

typedef struct options {
    name_list suites;
    name_list only;                /* contenders */
    number_list d_model, d_hidden; /* of one length: the shapes */
    number_list tokens;
    number_list types; /* of swiglu_type */
    size_t experts, active_experts;
    int threads;         /* at least 1, and no more than there are CPUs */
    double seconds;      /* for each contender in each cell */
    size_t rounds;       /* at least this many, however long they take */
    size_t rotate_bytes; /* weights are copied until they fill this */
    bool json;
    model_options model;
} options;

/* Exits on --help, --version and bad usage. It cuts argv's lists at their commas. */
options parse_options(int argc, char **argv);

/* Whether --only lets this contender run. */
bool is_selected(const options *options, const char *contender);

static inline number_list list_or(number_list given, number_list fallback) {
    return given.count ? given : fallback;
}

#endif
