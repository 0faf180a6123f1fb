#include "graph.h"

#include <stdlib.h>

#include "choices.h"
#include "nans.h"
#include "steps/kinds.h"

/* ggml passes over a node without an operation, and over the barrier after it. */
static whole_tensor custom_node, no_node;

void prepare_nodes(void) { make_custom_node(run_step, &custom_node); }

/* Steps are found from the graph's end, so they fill the array from its end. Gives the first. */
static step *find_steps(const graph *g, step *begin, step *end) {
    step *first = end;
    for (int at = g->n_nodes - 1; at >= 0 && first > begin; at--)
        if (find_step(g, at, first - 1)) at = (--first)->first;
    return first;
}

/* A step that joins an earlier one keeps its nodes, but has no terms left. */
static void join_steps(const graph *g, step *first, step *end) {
    for (step *early = first, *late = first + 1; late < end; late++)
        if (!join_products(g, early, late)) early = late;
}

static void swap_in(runner *r, graph *g, step *first, step *end) {
    for (step *s = first; s < end; s++) {
        for (int i = s->first; i <= s->last; i++) g->nodes[i] = &no_node.head;
        if (s->kind == PRODUCTS_STEP && !s->term_count) continue;
        s->node = custom_node;
        s->resources = &r->resources;
        g->nodes[s->last] = &s->node.head;
        if (s->kind == PRODUCTS_STEP && s->term_count > 1)
            r->groups_run++;
        else
            r->steps_run[s->kind]++;
    }
}

/* Every step has one of these nodes. */
static size_t most_steps_in(const graph *g) {
    size_t most = 0;
    for (int i = 0; i < g->n_nodes; i++)
        most += is(g->nodes[i], OP_FLASH_ATTN_EXT) || should_take(g->nodes[i]);
    return most;
}

static int run_with_steps(runner *r, graph *g) {
    const size_t most = most_steps_in(g), list_bytes = (size_t)g->n_nodes * sizeof(tensor *);
    if (!most || !reserve(&r->steps, most * sizeof(step)) || !reserve(&r->originals, list_bytes))
        return r->compute(r->backend, g);
    step *end = (step *)r->steps.memory + most, *first = find_steps(g, r->steps.memory, end);
    if (first < end) join_steps(g, first, end);
    memcpy(r->originals.memory, g->nodes, list_bytes);
    swap_in(r, g, first, end);
    r->resources.failed = false;
    r->resources.has_spoilt_step = false;
    const int status = r->compute(r->backend, g);
    memcpy(g->nodes, r->originals.memory, list_bytes);
    for (const step *s = first; r->resources.has_spoilt_step && s < end; s++)
        if (s->is_spoilt) name_bad_weights(s, &r->searched_weights);
    return r->resources.failed ? STATUS_FAILED : status;
}

int run_graph(runner *r, graph *g) {
    const int status = run_with_steps(r, g);
    add_to_report(&r->report, g);
    return status;
}

void close_runner(runner *r) {
    finish_report(&r->report);
    if (r->steps.memory)
        log_line(LOG_DEBUG,
                 "ran %zu single products, %zu groups of products, %zu FFNs, %zu steps of experts, "
                 "%zu of heads and %zu of attention, in %zu rounds",
                 r->steps_run[PRODUCTS_STEP], r->groups_run, r->steps_run[FFN_STEP],
                 r->steps_run[EXPERTS_STEP], r->steps_run[HEADS_STEP], r->steps_run[ATTENTION_STEP],
                 (size_t)r->resources.crew.rounds);
    free_resources(&r->resources);
    map_clear(&r->searched_weights, NULL);
    free(r->steps.memory);
    free(r->originals.memory);
    free(r);
}
