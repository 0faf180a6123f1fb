/* Swaps our steps for custom nodes, lets ggml's CPU back end run the graph, and swaps back. */
#ifndef SWIGLU_GGML_GRAPH_H
#define SWIGLU_GGML_GRAPH_H

#include "report.h"
#include "steps/step.h"

/* What we keep for one CPU back end. */
typedef struct runner {
    backend *backend;
    int (*compute)(backend *, graph *); /* ggml's own */
    void (*free)(backend *);
    resources resources;
    scratch steps, originals;
    report report;
    map searched_weights; /* for NaN */
    size_t steps_run[STEP_KINDS], groups_run;
} runner;

void prepare_nodes(void);
int run_graph(runner *r, graph *g);

/* Logs what it has run, and frees it. */
void close_runner(runner *r);

#endif
