/* The one pass over a tile between its products: biases, the activation, the monitor, and in
 * backward the activation's gradient. */
#ifndef SWIGLU_TRAIN_PASS_H
#define SWIGLU_TRAIN_PASS_H

#include "train/network.h"

/* What the monitor counts. */
typedef struct tallies {
    _Alignas(CACHE_LINE) tally gate;
    tally hidden;
} tallies;

typedef struct pass {
    const network *net;
    size_t tokens;
    float *rows; /* the tokens' projections */
    bool fresh;  /* they come straight from the products, and lack their biases */

    /* Optional in backward. In forward it may be the rows; in backward, dhidden. */
    float *hidden;
    size_t hidden_stride;

    /* Forward: optional, one for each task. */
    tallies *monitor;
    float threshold;

    /* Backward */
    const float *dhidden;
    size_t dhidden_stride;
    float *drows; /* may be the rows */
} pass;

void swiglu_forward_pass(const pass *p, const team *workers);
void swiglu_backward_pass(const pass *p, const team *workers);

/* to += from, on the calling thread. */
void swiglu_add_rows(row_copy rows);

#endif
