/* Every kind of step. Its readers say whether one ends in a node, and fill it in. Its function is
 * called by the coordinator, with an input that the result will not overwrite too soon. */
#ifndef SWIGLU_GGML_STEPS_KINDS_H
#define SWIGLU_GGML_STEPS_KINDS_H

#include "reading.h"

/* The largest step that ends with this node. */
bool find_step(const graph *g, int last, step *found);

/* A node_callback. */
void run_step(tensor *node, int thread, int threads, void *unused);

typedef bool step_reader(reading *r, const tensor *node, step *s);
typedef bool step_function(const step *s, const tensor *x);

/* experts.c */
step_reader read_mixture, read_expert_ffns, read_expert_product;
step_function run_experts;

/* ffn.c. Experts use the last two as well. */
step_reader read_dense_ffn;
step_function run_ffn;
step_reader read_any_ffn;
bool make_layer(const step *s, size_t index, swiglu_layer **layer);

/* products.c. Heads use the last as well. */
step_reader read_product;
step_function run_products;
/* Moves a later product of the same input into an earlier step, if that is safe. */
bool join_products(const graph *g, step *early, step *late);
bool multiply_terms(const step *s, size_t index, swiglu_batch batch, scratch *workspace);

/* heads.c */
step_reader read_heads;
step_function run_heads;

/* attention.c */
step_reader read_attention;
step_function run_attention;

/* The batch of a flat product, on the whole crew. */
static inline swiglu_batch flat_batch(const step *s, const tensor *x) {
    return (swiglu_batch){.tokens = rows_of(x),
                          .x = x->data,
                          .y = s->result->data,
                          .x_stride = x->ne[1] > 1 ? x->nb[1] / sizeof(float) : 0,
                          ON_CREW(crew_of(s))};
}

#endif
