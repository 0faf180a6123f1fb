/* PRODUCTS_STEP: flat products of one input, such as Q, K and V, which is then rounded once. */
#include "kinds.h"

bool read_product(reading *r, const tensor *node, step *s) {
    s->term_count = 1;
    return read_term(r, node, s->terms) && is_flat(s->terms->product);
}

/* The later result was given memory that the nodes before it may still use, and those may change
 * what it reads. */
static bool can_run_early(const graph *g, const step *early, const step *late) {
    enum { FURTHEST = 24 }; /* further than from Q to K */
    if (late->first - early->last > FURTHEST || !is_lasting(late->terms->matrices.weight) ||
        late->result->view_src)
        return false;
    for (int i = early->first; i < late->first; i++) {
        const tensor *node = g->nodes[i];
        if (!has_work(node)) continue;
        if (node->view_src || overlap(node, late->result)) return false;
        for (int j = 0; j < MOST_SOURCES; j++)
            if (node->src[j] && overlap(node->src[j], late->result)) return false;
    }
    return true;
}

bool join_products(const graph *g, step *early, step *late) {
    if (early->kind != PRODUCTS_STEP || late->kind != PRODUCTS_STEP ||
        early->term_count == MOST_TERMS || input_of(early) != input_of(late) ||
        !can_run_early(g, early, late))
        return false;
    early->terms[early->term_count++] = late->terms[0];
    late->term_count = 0;
    return true;
}

/* The first term writes to the batch's y. Layers only point to their weights, and so are cheap. */
bool multiply_terms(const step *s, size_t index, swiglu_batch batch, scratch *workspace) {
    swiglu_linear *layers[MOST_TERMS];
    float *y[MOST_TERMS];
    swiglu_linears all = {.layers = layers, .y = y};
    for (const term *t = s->terms; t < s->terms + s->term_count; t++) {
        const swiglu_linear_desc desc = {.d_in = t->matrices.weight->ne[0],
                                         .d_out = t->matrices.weight->ne[1],
                                         .weight = matrix_at(&t->matrices, index, 0),
                                         .int8_activations = rounds_to(t, PRECISION_Q8),
                                         .bf16_activations = rounds_to(t, PRECISION_BF16),
                                         .threads = 1};
        if (!ok(swiglu_linear_create(&desc, &layers[all.count]))) break;
        y[all.count++] = t == s->terms ? batch.y : t->result->data;
    }
    batch.y = NULL;
    batch.mixed_precision = mixes_precision(s);
    size_t bytes;
    const bool ran =
        all.count == s->term_count && ok(swiglu_linears_workspace_bytes(&all, &batch, &bytes)) &&
        give_workspace(workspace, &batch, bytes) && ok(swiglu_linears_run(&all, &batch));
    while (all.count) swiglu_linear_destroy(layers[--all.count]);
    return ran;
}

bool run_products(const step *s, const tensor *x) {
    return multiply_terms(s, 0, flat_batch(s, x), s->resources->workspaces);
}
