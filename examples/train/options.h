/* swiglu-train's command line. */
#ifndef TRAIN_OPTIONS_H
#define TRAIN_OPTIONS_H

#include "model.h"

enum { MAX_MODELS = 16 };

typedef struct options {
    const char *text_path, *csv_path;
    size_t model_count;
    const char *names[MAX_MODELS]; /* as given to --activation */
    model_plan plans[MAX_MODELS];
    size_t steps, warmup, tokens;
    double learning_rate, clip, alarm;
    uint64_t seed;
    int threads;
    bool mixed_precision;
} options;

/* Exits after --help, or with a message if the arguments are wrong. */
void parse_options(int argc, char **argv, options *chosen);

/* Exits with a message unless all of stdout could be written. */
void flush_output(void);

#endif
