#include "patterns.h"

#include <math.h>

static bool is(const tensor *node, operation op) { return operation_of(node) == op; }

bool computes(const tensor *node) {
    return operation_of(node) > OP_TRANSPOSE && (node->flags & compute_flag) == compute_flag &&
           node->ne[0] && rows_of(node);
}

/* A buffer that is not plain memory holds weights that ggml has repacked. */
static bool is_weight(const tensor *t, scope taken) {
    const tensor *root = root_of(t);
    return is(root, OP_NONE) && !(root->flags & FLAG_INPUT) && root->buffer &&
           (taken == ALL_CONSTANTS ||
            ggml.backend_buffer_get_usage(root->buffer) == USAGE_WEIGHTS) &&
           ggml.backend_buffer_is_host(root->buffer);
}

static bool is_dense_f32(const tensor *t) { return t->type == TYPE_F32 && ggml.is_contiguous(t); }

static bool has_plain_rows(const tensor *t) {
    const size_t block = ggml.type_size(t->type);
    return t->ne[0] && rows_of(t) && t->nb[0] == block &&
           (t->ne[1] == 1 || t->nb[1] >= t->ne[0] / (size_t)ggml.blck_size(t->type) * block);
}

/* A setting or a source that we do not know, such as a hint, may change what a product means. */
bool is_our_product(const tensor *node, scope taken) {
    const bool routed = is(node, OP_MUL_MAT_ID);
    if ((!routed && !is(node, OP_MUL_MAT)) || node->src[2 + routed]) return false;
    for (int i = 0; i < MOST_PARAMS; i++)
        if (node->op_params[i] && i != SUM_PRECISION && i != INPUT_PRECISION) return false;
    const tensor *w = node->src[0], *x = node->src[1];
    if (taken == WHERE_FASTER && is_narrow(w)) return false;
    return is_weight(w, taken) && has_our_type(w) && has_plain_rows(w) && x->type == TYPE_F32 &&
           has_plain_rows(x) && is_dense_f32(node) && (!routed || node->src[2]->type == TYPE_I32);
}

bool is_flat(const tensor *product) {
    const tensor *w = product->src[0], *x = product->src[1];
    return is(product, OP_MUL_MAT) && w->ne[2] * w->ne[3] == 1 &&
           (x->ne[2] * x->ne[3] == 1 || ggml.is_contiguous(x));
}

/* ---- A pattern is read backwards from its last node, along the edges that it swallows. ---- */

enum { MOST_CHOSEN = 256, MOST_INNER = 2 * MOST_CHOSEN + 32 };

typedef struct reading {
    scope taken;
    int edges, count;
    const tensor *inner[MOST_INNER];
} reading;

static bool is_inner(const reading *r, const tensor *node) {
    for (int i = 0; i < r->count; i++)
        if (r->inner[i] == node) return true;
    return false;
}

static const tensor *follow(reading *r, const tensor *node, int source) {
    r->edges++;
    if (!is_inner(r, node->src[source])) r->inner[r->count++] = node->src[source];
    return node->src[source];
}

/* Whether nobody else wants an inner node, and no other node runs among them. */
static bool is_closed(const reading *r, const graph *g, pattern *p) {
    int uses = 0, unseen = 0;
    for (int i = 0; i < r->count; i++) {
        const int count = use_count(g, r->inner[i]);
        if (count < 1 || r->inner[i]->flags & FLAG_OUTPUT) return false;
        uses += count;
        unseen += operation_of(r->inner[i]) > OP_TRANSPOSE;
    }
    for (p->first = p->last; unseen && p->first > 0;) {
        const tensor *node = g->nodes[--p->first];
        if (!computes(node)) continue;
        if (!is_inner(r, node)) return false;
        unseen--;
    }
    return !unseen && uses == r->edges && is_dense_f32(p->result);
}

static bool is_table(const reading *r, const tensor *t, size_t width, size_t rows) {
    return is_weight(t, r->taken) && is_dense_f32(t) && t->ne[0] == width && t->ne[1] == rows &&
           rows_of(t) == rows;
}

/* Experts' scales are repeated for each token, and looked up by its choices. To the library, a
 * scale of 0 stands for 1. */
static const tensor *read_scale(reading *r, const tensor *node, const tensor *product) {
    const tensor *scale = node->src[1];
    const size_t count = product->src[0]->ne[2];
    if (product->src[2]) {
        if (!is(scale, OP_GET_ROWS) || scale->src[1] != product->src[2] ||
            !is(scale->src[0], OP_REPEAT) || scale->ne[0] != 1)
            return NULL;
        scale = follow(r, follow(r, node, 1), 0)->src[0];
    }
    if (!is_table(r, scale, 1, count)) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!isnormal(((const float *)scale->data)[i])) return NULL;
    return scale;
}

static bool read_term(reading *r, const tensor *node, term *t) {
    const bool adds = is(node, OP_ADD) || is(node, OP_ADD_ID);
    const tensor *scaled = adds ? follow(r, node, 0) : node;
    const tensor *product = is(scaled, OP_MUL) ? follow(r, scaled, 0) : scaled;
    if (!is_our_product(product, r->taken)) return false;
    const tensor *w = product->src[0];
    *t = (term){{w, NULL, adds ? node->src[1] : NULL, .piece_rows = w->ne[1]}, product, node, 0};
    if (node != product && !product->src[2] && !is_flat(product)) return false;
    if (adds && (node->src[2] != product->src[2] || !is_table(r, node->src[1], w->ne[1], w->ne[2])))
        return false;
    return scaled == product || (t->matrices.scale = read_scale(r, scaled, product));
}

/* ggml's plain GELU is the tanh form, and its quick one is a swish. */
static bool read_function(const tensor *node, swiglu_activation *act) {
    static const struct {
        const char *plain, *gated;
        swiglu_activation act;
    } functions[] = {{"SILU", "SWIGLU", {.function = SWIGLU_SWISH}},
                     {"GELU", "GEGLU", {.function = SWIGLU_GELU_TANH}},
                     {"GELU_ERF", "GEGLU_ERF", {.function = SWIGLU_GELU}},
                     {"GELU_QUICK", "GEGLU_QUICK", {.beta = 1.702f}},
                     {"RELU", "REGLU", {.function = SWIGLU_RELU}}};
    const char *name = ggml.op_desc(node);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(name, is(node, OP_GLU) ? functions[i].gated : functions[i].plain) == 0)
            return *act = functions[i].act, true;
    const float beta = float_param(node, GLU_BETA), limit = float_param(node, GLU_LIMIT);
    *act = (swiglu_activation){.gate_max = limit, .up_limit = limit};
    if (!isnormal(limit) || limit < 0) return false;
    if (strcmp(name, "SWIGLU_CLAMP") == 0) return true;
    act->beta = beta, act->up_offset = 1;
    return strcmp(name, "SWIGLU_OAI") == 0 && isnormal(beta) && beta > 0;
}

/* Which half of each row of its source a view is, or -1. */
static int half_in(const tensor *view) {
    const tensor *whole = view->src[0];
    if (!is(view, OP_VIEW) || 2 * view->ne[0] != whole->ne[0]) return -1;
    for (int i = 1; i < 4; i++)
        if (view->ne[i] != whole->ne[i] || (view->ne[i] > 1 && view->nb[i] != whole->nb[i]))
            return -1;
    const uintptr_t offset = (uintptr_t)view->data - (uintptr_t)whole->data;
    return offset == 0 ? 0 : offset == view->ne[0] * sizeof(float) ? 1 : -1;
}

/* A merged product is split by the GLU itself, or by two views. */
static bool read_gate_and_up(reading *r, const tensor *glu, term *gate, term *up) {
    const tensor *a = follow(r, glu, 0), *b = glu->src[1] ? follow(r, glu, 1) : NULL;
    if (b && (glu->op_params[GLU_SWAPPED] || a == b)) return false;
    if (b && !is(a, OP_VIEW)) return read_term(r, a, gate) && read_term(r, b, up);
    const int half = b ? half_in(a) : glu->op_params[GLU_SWAPPED] != 0;
    if (b && (half < 0 || half_in(b) != !half || follow(r, a, 0) != follow(r, b, 0))) return false;
    if (!read_term(r, b ? a->src[0] : a, gate) || gate->product->ne[0] != 2 * glu->ne[0])
        return false;
    gate->matrices.piece_rows = glu->ne[0];
    *up = *gate;
    gate->piece = (size_t)half, up->piece = !half;
    return true;
}

static bool read_ffn(reading *r, const tensor *node, pattern *p) {
    term *t = p->terms;
    if (!read_term(r, node, &t[DOWN])) return false;
    const tensor *down = t[DOWN].product, *hidden = follow(r, down, 1);
    const bool squared = is(hidden, OP_SQR), gated = is(hidden, OP_GLU);
    if (squared) hidden = follow(r, hidden, 0);
    p->config = (swiglu_config){down->ne[0], hidden->ne[0], .form = gated ? 0 : SWIGLU_PLAIN};
    swiglu_activation *act = &p->config.activation;
    if ((!gated && !is(hidden, OP_UNARY)) || !read_function(hidden, act) ||
        (squared && act->function != SWIGLU_RELU) ||
        !(gated ? read_gate_and_up(r, hidden, &t[GATE], &t[UP])
                : read_term(r, follow(r, hidden, 0), &t[UP])))
        return false;
    if (squared) act->function = SWIGLU_RELU_SQUARED;
    p->count = gated ? 3 : 2;
    for (size_t i = 0; i < p->count; i++) {
        const tensor *product = t[i].product;
        if (product->src[2] != down->src[2] || product->src[0]->ne[2] != down->src[0]->ne[2] ||
            product->op_params[INPUT_PRECISION] != down->op_params[INPUT_PRECISION] ||
            (!down->src[2] && !is_flat(product)) || (i != DOWN && product->src[1] != input_of(p)))
            return false;
    }
    return input_of(p)->ne[0] == down->ne[0];
}

/* llama.cpp multiplies the experts' results by their shares, views each place in a token's choices,
 * and adds the views in order. A single view is copied. */
static bool read_mixture(reading *r, const tensor *sum, pattern *p) {
    const tensor *last = is(sum, OP_ADD) ? sum->src[1] : is(sum, OP_CONT) ? sum->src[0] : NULL;
    if (!last || !is(last, OP_VIEW) || !is(last->src[0], OP_MUL)) return false;
    const tensor *all = last->src[0], *shares = p->shares = all->src[1];
    const size_t places = all->ne[1], tokens = all->ne[2];
    if (places > MOST_CHOSEN || is(sum, OP_CONT) != (places == 1) || sum->view_src) return false;
    if (places == 1) sum = follow(r, sum, 0);
    for (size_t place = places; place--;) {
        if (place && !is(sum, OP_ADD)) return false;
        const tensor *view = place ? follow(r, sum, 1) : sum;
        if (!is(view, OP_VIEW) || follow(r, view, 0) != all || view->ne[0] != all->ne[0] ||
            view->data != (char *)all->data + place * all->nb[1] || view->ne[1] != tokens ||
            rows_of(view) != tokens || view->nb[1] != all->nb[2])
            return false;
        if (place) sum = follow(r, sum, 0);
    }
    return is_dense_f32(shares) && shares->ne[0] == 1 && shares->ne[1] == places &&
           shares->ne[2] == tokens && read_ffn(r, follow(r, all, 0), p) && choices_of(p) &&
           !is_inner(r, shares) && input_of(p)->ne[1] == 1 &&
           (tokens == 1 || input_of(p)->nb[2] >= all->nb[1]);
}

/* Pieces let threads share a few large experts or heads. And a piece is in memory twice while it is
 * packed, which matters for a vocabulary. */
static bool read_single(reading *r, const tensor *node, pattern *p) {
    enum { TALLEST_WHOLE = 32768, LARGEST_WHOLE_OF_MANY = 1 << 19, ROW_MULTIPLE = 64 };
    if (!read_term(r, node, p->terms)) return false;
    const uint64_t *ne = p->terms->matrices.weight->ne;
    if (ne[2] > 1 ? ne[0] * ne[1] > LARGEST_WHOLE_OF_MANY : ne[1] > TALLEST_WHOLE)
        p->terms->matrices.piece_rows = parts(ne[1], MOST_PIECES * ROW_MULTIPLE) * ROW_MULTIPLE;
    p->count = 1;
    return true;
}

bool find_pattern(const graph *g, int last, scope taken, pattern *found) {
    bool (*const readers[])(reading *, const tensor *, pattern *) = {read_mixture, read_ffn,
                                                                     read_single};
    const tensor *node = g->nodes[last];
    if (!computes(node) || operation_of(node) == OP_OTHER) return false;
    reading r;
    for (size_t i = 0; i < sizeof readers / sizeof *readers; i++) {
        r.taken = taken, r.edges = r.count = 0;
        found->last = last, found->result = node, found->shares = NULL;
        found->is_ffn = readers[i] != read_single;
        if (readers[i](&r, node, found) && is_closed(&r, g, found)) return true;
    }
    return false;
}
