#include "graph.h"

#include "claims.h"
#include "fusion.h"

static bool can_join(const struct ggml_tensor *first, const struct ggml_tensor *other) {
    return other->src[1] == first->src[1] && is_our_product(other) && is_flat_product(other) &&
           !other->src[0]->view_src;
}

static bool writes_in_place(const struct ggml_tensor *node) {
    return node->view_src && !ggml_op_is_empty(node->op);
}

void gather_products(struct ggml_cgraph *graph) {
    enum { REACH = 16 }; /* further than from Q to K, and keeps the search linear */
    struct ggml_tensor **nodes = graph->nodes;
    for (int i = 0; i < graph->n_nodes; i++) {
        if (!can_join(nodes[i], nodes[i])) continue;
        const int end = MIN(graph->n_nodes, i + REACH);
        for (int j = i + 1; j < end && !writes_in_place(nodes[j]); j++) {
            struct ggml_tensor *moved = nodes[j];
            if (!can_join(nodes[i], moved)) continue;
            for (int k = j; k > i + 1; k--) nodes[k] = nodes[k - 1];
            nodes[i + 1] = moved;
            break;
        }
    }
}

/* These run some nodes from `*at` on, and move it past them. */

static enum ggml_status run_products(runner *r, const struct ggml_cgraph *graph, int *at) {
    enum { LARGEST_GROUP = 8 };
    const struct ggml_tensor *group[LARGEST_GROUP] = {graph->nodes[*at]};
    size_t count = 1;
    *at = next_step(graph, *at + 1);
    while (is_flat_product(group[0]) && count < LARGEST_GROUP && *at < graph->n_nodes &&
           can_join(group[0], graph->nodes[*at])) {
        group[count++] = graph->nodes[*at];
        *at = next_step(graph, *at + 1);
    }
    ++*(count == 1 ? &r->ran.products : &r->ran.groups);
    const bool ran = require_original(group[0]->src[1]) &&
                     (count == 1 ? run_product(r, group[0]) : run_group(r, group, count));
    return ran ? GGML_STATUS_SUCCESS : GGML_STATUS_FAILED;
}

static enum ggml_status hand_to_ggml(runner *r, const struct ggml_cgraph *graph, int *at) {
    const int first = *at;
    for (; *at < graph->n_nodes && !is_our_product(graph->nodes[*at]);
         *at = next_step(graph, *at + 1)) {
        const struct ggml_tensor *node = graph->nodes[*at];
        for (int i = 0; i < GGML_MAX_SRC; i++)
            if (node->src[i] && !require_original(node->src[i])) return GGML_STATUS_FAILED;
        if (writes_in_place(node)) discard_packed(node);
    }
    struct ggml_cgraph part = *graph;
    part.nodes += first;
    part.n_nodes = *at - first;
    part.uid = 0;
    return ggml.backend_graph_compute(r->workers.cpu, &part);
}

enum ggml_status run_graph(runner *r, const struct ggml_cgraph *graph) {
    if (r->workers.count == 0) set_worker_count(&r->workers, GGML_DEFAULT_N_THREADS);
    enum ggml_status status = GGML_STATUS_SUCCESS;
    for (int at = next_step(graph, 0); at < graph->n_nodes && status == GGML_STATUS_SUCCESS;) {
        const int after_fused = run_fused(r, graph, at);
        if (after_fused > at)
            at = next_step(graph, after_fused);
        else if (is_our_product(graph->nodes[at]))
            status = run_products(r, graph, &at);
        else
            status = hand_to_ggml(r, graph, &at);
    }
    return status;
}
