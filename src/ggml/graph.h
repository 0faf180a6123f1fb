/* Swaps our patterns for custom nodes, lets ggml's CPU back end run the graph, and swaps back. */
#ifndef SWIGLU_GGML_GRAPH_H
#define SWIGLU_GGML_GRAPH_H

#include "steps.h"

/* What we keep for one CPU back end. */
typedef struct runner {
    struct runner *next;
    backend *backend;
    int (*compute)(backend *, graph *); /* ggml's own */
    void (*free)(backend *);
    scope taken;
    resources resources;
    scratch steps, originals;
    size_t products, groups, ffns, mixtures, rounds; /* how many it has run */
} runner;

void prepare_nodes(void);
int run_graph(runner *r, graph *g);

/* Logs what it has run, and frees it. */
void close_runner(runner *r);

#endif
