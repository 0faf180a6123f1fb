#include "reading.h"

#include <math.h>

#include "choices.h"

bool is_inner(const reading *r, const tensor *node) {
    for (int i = 0; i < r->count; i++)
        if (r->inner[i] == node) return true;
    return false;
}

const tensor *follow(reading *r, const tensor *node, int source) {
    r->edges++;
    if (!is_inner(r, node->src[source])) r->inner[r->count++] = node->src[source];
    return node->src[source];
}

/* Where ggml's allocator reuses memory, a program can read only the outputs. Elsewhere it can read
 * every node. An eval callback reads its node's sources too, and its node ends the graph. */
static bool may_be_read(const tensor *inner, const graph *g, const step *s) {
    return inner->flags & FLAG_OUTPUT || !lies_in(inner, USAGE_COMPUTE) ||
           s->last == g->n_nodes - 1;
}

bool is_closed(const reading *r, const graph *g, step *s) {
    int uses = 0, unseen = 0;
    for (int i = 0; i < r->count; i++) {
        const int count = use_count(g, r->inner[i]);
        if (count < 1 || may_be_read(r->inner[i], g, s)) return false;
        uses += count;
        unseen += operation_of(r->inner[i]) > OP_TRANSPOSE;
    }
    for (s->first = s->last; unseen && s->first > 0;) {
        const tensor *node = g->nodes[--s->first];
        if (!has_work(node)) continue;
        if (!is_inner(r, node)) return false;
        unseen--;
    }
    /* ggml may have put the result over a matrix that it takes to be dead by then. */
    for (size_t i = 0; r->count && i < s->term_count; i++)
        if (!is_lasting(s->terms[i].matrices.weight) ||
            overlap(s->terms[i].matrices.weight, s->result))
            return false;
    return !unseen && uses == r->edges && is_dense_f32(s->result);
}

bool is_flat(const tensor *product) {
    const tensor *w = product->src[0], *x = product->src[1];
    return is(product, OP_MUL_MAT) && w->ne[2] * w->ne[3] == 1 &&
           (x->ne[2] * x->ne[3] == 1 || ggml.is_contiguous(x));
}

static bool is_table(const tensor *t, size_t width, size_t rows) {
    return is_lasting(t) && lies_in(t, USAGE_WEIGHTS) && is_in_plain_memory(t) && is_dense_f32(t) &&
           t->ne[0] == width && t->ne[1] == rows && rows_of(t) == rows;
}

/* Experts' scales are repeated for each token, and looked up by its choices. To the library, a
 * scale of 0 stands for 1, so that one stays with ggml. */
static const tensor *read_scale(reading *r, const tensor *node, const tensor *product) {
    const tensor *scale = node->src[1];
    const size_t count = product->src[0]->ne[2];
    if (product->src[2]) {
        if (!is(scale, OP_GET_ROWS) || scale->src[1] != product->src[2] ||
            !is(scale->src[0], OP_REPEAT) || scale->ne[0] != 1)
            return NULL;
        scale = follow(r, follow(r, node, 1), 0)->src[0];
    }
    if (!is_table(scale, 1, count)) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!isnormal(((const float *)scale->data)[i])) return NULL;
    return scale;
}

bool read_term(reading *r, const tensor *node, term *t) {
    const bool adds = is(node, OP_ADD) || is(node, OP_ADD_ID);
    const tensor *scaled = adds ? follow(r, node, 0) : node;
    const tensor *product = is(scaled, OP_MUL) ? follow(r, scaled, 0) : scaled;
    if (!should_take(product)) return false;
    const tensor *w = product->src[0];
    *t = (term){.matrices = {.weight = w, .bias = adds ? node->src[1] : NULL},
                .product = product,
                .result = node};
    if (node != product && !product->src[2] && !is_flat(product)) return false;
    if (adds && (node->src[2] != product->src[2] || !is_table(node->src[1], w->ne[1], w->ne[2])))
        return false;
    if (scaled != product) t->matrices.scale = read_scale(r, scaled, product);
    return scaled == product || t->matrices.scale;
}
