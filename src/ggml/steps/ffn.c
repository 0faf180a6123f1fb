/* FFN_STEP: a dense FFN, gated or plain, with gate and up apart or merged, as one layer. */
#include <math.h>

#include "kinds.h"

/* ggml's plain GELU is the tanh form, and its quick one is a swish. */
static bool read_function(const tensor *node, swiglu_activation *act) {
    static const struct {
        const char *plain, *gated;
        swiglu_activation act;
    } functions[] = {{.plain = "SILU", .gated = "SWIGLU", .act.function = SWIGLU_SWISH},
                     {.plain = "GELU", .gated = "GEGLU", .act.function = SWIGLU_GELU_TANH},
                     {.plain = "GELU_ERF", .gated = "GEGLU_ERF", .act.function = SWIGLU_GELU},
                     {.plain = "GELU_QUICK", .gated = "GEGLU_QUICK", .act.beta = 1.702f},
                     {.plain = "RELU", .gated = "REGLU", .act.function = SWIGLU_RELU}};
    const char *name = ggml.op_desc(node);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        *act = functions[i].act;
        if (strcmp(name, is(node, OP_GLU) ? functions[i].gated : functions[i].plain) == 0)
            return true;
    }
    const float beta = float_param(node, GLU_BETA), limit = float_param(node, GLU_LIMIT);
    *act = (swiglu_activation){.gate_max = limit, .up_limit = limit};
    if (!isnormal(limit) || limit < 0) return false;
    if (strcmp(name, "SWIGLU_CLAMP") == 0) return true;
    act->beta = beta;
    act->up_offset = 1;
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
    gate->matrices.is_halved = true;
    *up = *gate;
    gate->half = (size_t)half;
    up->half = !half;
    return true;
}

/* The terms must have the same input, choices and precision. */
static bool terms_agree(const step *s) {
    const tensor *down = s->terms[DOWN].product;
    for (size_t i = 0; i < s->term_count; i++) {
        const tensor *product = s->terms[i].product;
        if (product->src[2] != down->src[2] || product->src[0]->ne[2] != down->src[0]->ne[2] ||
            product->op_params[INPUT_PRECISION] != down->op_params[INPUT_PRECISION] ||
            (!down->src[2] && !is_flat(product)) || (i != DOWN && product->src[1] != input_of(s)))
            return false;
    }
    return input_of(s)->ne[0] == down->ne[0];
}

bool read_any_ffn(reading *r, const tensor *node, step *s) {
    term *t = s->terms;
    if (!read_term(r, node, &t[DOWN])) return false;
    const tensor *hidden = follow(r, t[DOWN].product, 1);
    const bool is_squared = is(hidden, OP_SQR), is_gated = is(hidden, OP_GLU);
    if (is_squared) hidden = follow(r, hidden, 0);
    s->config = (swiglu_config){.d_model = node->ne[0],
                                .d_hidden = hidden->ne[0],
                                .form = is_gated ? SWIGLU_GATED : SWIGLU_PLAIN};
    s->term_count = is_gated ? 3 : 2;
    swiglu_activation *act = &s->config.activation;
    if ((!is_gated && !is(hidden, OP_UNARY)) || !read_function(hidden, act)) return false;
    if (is_squared && act->function != SWIGLU_RELU) return false;
    if (is_squared) act->function = SWIGLU_RELU_SQUARED;
    return (is_gated ? read_gate_and_up(r, hidden, &t[GATE], &t[UP])
                     : read_term(r, follow(r, hidden, 0), &t[UP])) &&
           terms_agree(s);
}

bool read_dense_ffn(reading *r, const tensor *node, step *s) {
    return read_any_ffn(r, node, s) && is_flat(s->terms->product);
}

/* Of each term's index-th matrix. A layer only points to its weights, and so is cheap. */
bool make_layer(const step *s, size_t index, swiglu_layer **layer) {
    swiglu_layer_desc desc = {.threads = 1};
    swiglu_matrix *const given[] = {[UP] = &desc.up, [DOWN] = &desc.down, [GATE] = &desc.gate};
    for (size_t i = 0; i < s->term_count && i <= GATE; i++) {
        const term *t = &s->terms[i];
        *given[i] = matrix_at(&t->matrices, index, t->half);
        desc.int8_activations |= rounds_to(t, PRECISION_Q8);
        desc.bf16_activations |= rounds_to(t, PRECISION_BF16);
    }
    return ok(swiglu_layer_create(&s->config, &desc, layer));
}

bool run_ffn(const step *s, const tensor *x) {
    swiglu_batch batch = flat_batch(s, x);
    batch.mixed_precision = mixes_precision(s);
    swiglu_layer *layer = NULL;
    size_t bytes;
    const bool ran = make_layer(s, 0, &layer) &&
                     ok(swiglu_layer_workspace_bytes(layer, &batch, &bytes)) &&
                     give_workspace(s->resources->workspaces, &batch, bytes) &&
                     ok(swiglu_layer_run(layer, &batch));
    swiglu_layer_destroy(layer);
    return ran;
}
