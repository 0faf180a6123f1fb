/* The line on stderr that says what became of a model's weights. */
#ifndef SWIGLU_GGML_REPORT_H
#define SWIGLU_GGML_REPORT_H

#include "map.h"
#include "tensors.h"

enum { MOST_FATES = 16 };

/* One back end's. Zeros are an empty one. */
typedef struct report {
    bool is_printed;
    map seen; /* the weights' addresses */
    struct fate {
        const char *what, *why;
        size_t bytes;
    } fates[MOST_FATES];
} report;

/* Counts a graph that has run, and prints the line once the whole model seems to have gone by. */
void add_to_report(report *r, const graph *g);

/* Prints it now, if it is still due. */
void finish_report(report *r);

#endif
