/* Checking a mixture of experts, for a run or for backward. */
#ifndef SWIGLU_INFER_MIXTURE_H
#define SWIGLU_INFER_MIXTURE_H

#include "infer/adapters.h"
#include "infer/batch.h"
#include "infer/routing.h"

/* Twice a dense layer's, as each expert sees only a few of a tile's tokens. */
enum { EXPERT_TILE_TOKENS = 2 * LAYER_TILE_TOKENS };

swiglu_status swiglu_check_expert_counts(const swiglu_experts *experts);

typedef struct routing_table {
    const swiglu_experts *experts;
    size_t tokens;
    slot_filter filter;
    size_t model; /* the expert that gives the widths of x and y */
} routing_table;

/* Adds the experts' own arrays to the list, and finds the model. */
swiglu_status swiglu_check_routing_table(routing_table *table, array_list *arrays);

/* Is given a checked expert, as a job that has its adapters and no tokens. */
typedef swiglu_status expert_fn(void *arg, layer_job *work);

/* The first visits each layer that is not null. The second checks every slot, and visits each
 * expert that they use at least once. Both stop at a refusal. */
swiglu_status swiglu_visit_all_experts(const swiglu_experts *experts, expert_fn *fn, void *arg);
swiglu_status swiglu_visit_used_experts(const routing_table *table, expert_fn *fn, void *arg);

/* An expert_fn that refuses an output in the array_list that overlaps what the expert reads. */
swiglu_status swiglu_check_expert_apart(void *list, layer_job *work);

#endif
