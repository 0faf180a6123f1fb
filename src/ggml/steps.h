/* Running a pattern on the library, as one custom node. */
#ifndef SWIGLU_GGML_STEPS_H
#define SWIGLU_GGML_STEPS_H

#include "patterns.h"

/* Memory that only grows. Growing loses its contents. */
typedef struct scratch {
    void *memory;
    size_t bytes;
} scratch;

bool reserve(scratch *space, size_t bytes);

/* What the steps of one CPU back end share. They run one after another. */
typedef struct resources {
    bool exact;
    atomic_bool failed;
    scratch routes, input;
    struct thread_memory {
        scratch workspace, rows;
    } * threads;
    size_t thread_count;
} resources;

void free_resources(resources *r);

typedef struct step {
    whole_tensor node; /* which is all that ggml hands back */
    crew crew;
    pattern pattern;
    resources *resources;
} step;

/* A node_callback. */
void run_step(tensor *node, int thread, int threads, void *unused);

#endif
