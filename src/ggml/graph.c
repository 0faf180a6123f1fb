#include "graph.h"

#include <stdlib.h>

/* ggml passes over a node without an operation, and over the barrier after it. */
static whole_tensor custom_node, no_node;

void prepare_nodes(void) { make_custom_node(run_step, &custom_node); }

/* A call of ours takes a few microseconds to set up, which a short product cannot win back. */
static bool is_short(const pattern *p) {
    const tensor *y = p->terms->product;
    return p->count == 1 && input_of(p)->ne[0] * y->ne[0] * rows_of(y) <= 1 << 18;
}

/* ggml was faster on a Zen 4: for one token of the plainest 2-bit types, and for wide floats where
 * the batch is too long for our kernels on rows, and too short to pay for packing them. */
static bool is_slow_to_borrow(const term *t) {
    const unsigned type = t->matrices.weight->type;
    const size_t tokens = rows_of(t->product);
    if (t->matrices.copy || !is_flat(t->product)) return false;
    if (type == SWIGLU_TQ2_0 || type == SWIGLU_Q2_0) return tokens == 1;
    return (type == SWIGLU_F32 || type == SWIGLU_BF16) && tokens > 4 && tokens < 16;
}

/* Whether a later product of the same input can run with an earlier one. Its result was given
 * memory that the nodes between them may still use, and those may change what it reads. */
static bool can_join(const graph *g, const pattern *early, const pattern *late) {
    enum { REACH = 24 }; /* further than from Q to K */
    if (early->is_ffn || late->is_ffn || early->count == MOST_TERMS ||
        input_of(early) != input_of(late) || late->first - early->last > REACH ||
        !is_flat(early->terms->product) || !is_flat(late->terms->product))
        return false;
    for (int i = early->first; i < late->first; i++) {
        const tensor *node = g->nodes[i];
        if (!computes(node)) continue;
        if (node->view_src || overlap(node, late->result)) return false;
        for (int j = 0; j < MOST_SOURCES; j++)
            if (node->src[j] && overlap(node->src[j], late->result)) return false;
    }
    return true;
}

/* Returns how many steps there are. They are found from the end, and so lie last first. */
static size_t find_steps(const runner *r, const graph *g, step *steps, size_t most) {
    size_t count = 0;
    for (int at = g->n_nodes - 1; at >= 0 && count < most; at--) {
        pattern *p = &steps[count].pattern;
        if (!find_pattern(g, at, r->taken, p)) continue;
        for (size_t i = 0; i < p->count; i++) choose_copy(&p->terms[i].matrices, !p->is_ffn);
        at = p->first;
        count += r->taken != WHERE_FASTER || !is_slow_to_borrow(p->terms);
    }
    for (size_t i = count, leader = count - 1; i-- > 0;) {
        pattern *early = &steps[leader].pattern, *late = &steps[i].pattern;
        if (i == leader || !can_join(g, early, late)) {
            leader = i;
            continue;
        }
        early->terms[early->count++] = late->terms[0];
        late->count = 0;
    }
    return count;
}

static void swap_in(runner *r, graph *g, step *s) {
    const pattern *p = &s->pattern;
    s->crew = (crew){0};
    if (r->taken == WHERE_FASTER && is_short(p)) return;
    for (int i = p->first; i <= p->last; i++) g->nodes[i] = &no_node.head;
    if (p->count == 0) return;
    s->node = custom_node;
    s->resources = &r->resources;
    g->nodes[p->last] = &s->node.head;
    ++*(p->is_ffn ? (choices_of(p) ? &r->mixtures : &r->ffns)
                  : (p->count > 1 ? &r->groups : &r->products));
}

int run_graph(runner *r, graph *g) {
    size_t most = 0;
    for (int i = 0; i < g->n_nodes; i++) {
        const operation op = operation_of(g->nodes[i]);
        most += op == OP_MUL_MAT || op == OP_MUL_MAT_ID;
        if (op == OP_GET_ROWS) never_pack(g->nodes[i]->src[0]); /* tied embeddings */
    }
    const size_t list_bytes = (size_t)g->n_nodes * sizeof(tensor *);
    if (!most || !reserve(&r->steps, most * sizeof(step)) || !reserve(&r->originals, list_bytes))
        return r->compute(r->backend, g);
    step *steps = r->steps.memory;
    const size_t count = find_steps(r, g, steps, most);
    memcpy(r->originals.memory, g->nodes, list_bytes);
    for (size_t i = 0; i < count; i++) swap_in(r, g, &steps[i]);
    r->resources.failed = false;
    const int status = r->compute(r->backend, g);
    memcpy(g->nodes, r->originals.memory, list_bytes);
    for (size_t i = 0; i < count; i++) r->rounds += steps[i].crew.rounds;
    return r->resources.failed ? STATUS_FAILED : status;
}

void close_runner(runner *r) {
    if (r->steps.memory)
        log_line(LOG_DEBUG,
                 "ran %zu single products, %zu groups of products, %zu FFNs and %zu mixtures, in "
                 "%zu rounds",
                 r->products, r->groups, r->ffns, r->mixtures, r->rounds);
    free_resources(&r->resources);
    free(r->steps.memory), free(r->originals.memory), free(r);
}
