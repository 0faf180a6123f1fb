/* The command line, parsed. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <swiglu.h>

enum { MAX_LIST = 32 };

/* An empty list means that the flag was not given. */
struct number_list {
    size_t count;
    size_t values[MAX_LIST];
};

struct name_list {
    size_t count;
    const char *values[MAX_LIST];
};

/* Each string is as the user typed it, or null. */
struct model_options {
    const char *path;
    const char *activation, *expert, *layout;
    const char *input, *output; /* there is no output without an input */
    bool has_layer;
    size_t layer;
    bool list, pack, bf16_activations, int8_activations;
};

struct options {
    struct name_list suites;
    struct name_list only;                /* contenders */
    struct number_list d_model, d_hidden; /* of one length: the shapes */
    struct number_list tokens;
    struct number_list types; /* of swiglu_type */
    size_t experts, active_experts;
    struct number_list heads; /* of queries, of the cache, and their width */
    struct number_list rows;
    int threads;         /* at least 1, and no more than there are CPUs */
    double seconds;      /* for each contender in each cell */
    size_t rounds;       /* at least this many, however long they take */
    size_t rotate_bytes; /* weights are copied until they fill this */
    bool bf16_values;    /* made-up f32 and f16 weights are all bf16 values */
    bool json;
    struct model_options model;
};

/* Exits on --help, --version and bad usage. It cuts argv's lists at their commas. */
struct options parse_options(int argc, char **argv);

bool is_listed(const struct name_list *list, const char *name);

/* Whether --only lets this contender run. */
static inline bool is_selected(const struct options *options, const char *contender) {
    return !options->only.count || is_listed(&options->only, contender);
}

static inline struct number_list list_or(struct number_list given, struct number_list fallback) {
    return given.count ? given : fallback;
}

static inline size_t list_max(const struct number_list *list) {
    size_t max = 0;
    for (size_t i = 0; i < list->count; i++) max = list->values[i] > max ? list->values[i] : max;
    return max;
}

#endif
