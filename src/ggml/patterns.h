/* Finds the nodes of a graph that one call of the library can replace. */
#ifndef SWIGLU_GGML_PATTERNS_H
#define SWIGLU_GGML_PATTERNS_H

#include "weights.h"

/* A product with weights, and the scale and bias that follow it. */
typedef struct term {
    matrices matrices;
    const tensor *product;
    const tensor *result;
    size_t piece; /* in an FFN whose gate and up are merged, which half this is */
} term;

enum { UP, DOWN, GATE, MOST_TERMS = 4 };

/* An FFN, whose terms are UP, DOWN and perhaps GATE, or else some terms of one input. */
typedef struct pattern {
    int first, last; /* the nodes that it replaces */
    term terms[MOST_TERMS];
    size_t count;
    bool is_ffn;
    swiglu_config config;
    const tensor *shares; /* if the experts' results are weighted and summed */
    const tensor *result;
} pattern;

/* Which products we take. Exact activations need all those of weights, however slow, and the device
 * named SWIGLU also takes matrices that are in no buffer of weights. */
typedef enum scope { WHERE_FASTER, ALL_WEIGHTS, ALL_CONSTANTS } scope;

bool is_our_product(const tensor *node, scope taken);

/* A matrix with fewer rows than a panel leaves most of our tiles' lanes idle. */
static inline bool is_narrow(const tensor *weight) { return weight->ne[1] < 64; }

/* Whether one matrix serves all of x, whose rows are evenly spaced. */
bool is_flat(const tensor *product);

bool computes(const tensor *node);

/* The largest pattern that ends with this node. */
bool find_pattern(const graph *g, int last, scope taken, pattern *found);

static inline const tensor *input_of(const pattern *p) { return p->terms[0].product->src[1]; }
static inline const tensor *choices_of(const pattern *p) { return p->terms[0].product->src[2]; }

#endif
