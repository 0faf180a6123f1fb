/* A step is read backwards from its last node, along the edges that it swallows. */
#ifndef SWIGLU_GGML_STEPS_READING_H
#define SWIGLU_GGML_STEPS_READING_H

#include "step.h"

enum { MOST_CHOSEN = 256, MOST_INNER = 2 * MOST_CHOSEN + 32 };

/* The inner nodes are those whose values the step would never store. */
typedef struct reading {
    int edges, count;
    const tensor *inner[MOST_INNER];
} reading;

/* Gives a source of the node, which becomes an inner one. */
const tensor *follow(reading *r, const tensor *node, int source);
bool is_inner(const reading *r, const tensor *node);

/* Reads a product that we should take, with the scale and the bias after it, which end in `node`.
 */
bool read_term(reading *r, const tensor *node, term *t);

/* Whether one matrix serves all of x, whose rows are evenly spaced. */
bool is_flat(const tensor *product);

/* Whether nobody can miss an inner node, and no other node runs among them. It sets s->first. */
bool is_closed(const reading *r, const graph *g, step *s);

#endif
