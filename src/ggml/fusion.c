#include "fusion.h"

#include "claims.h"

int next_step(const struct ggml_cgraph *graph, int index) {
    for (; index < graph->n_nodes; index++) {
        const struct ggml_tensor *node = graph->nodes[index];
        if (!ggml_op_is_empty(node->op) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) &&
            !ggml.is_empty(node))
            break;
    }
    return index;
}

enum { GATE, UP, DOWN, PRODUCTS };

typedef struct ffn {
    const struct ggml_tensor *products[PRODUCTS];
    matrices weights[PRODUCTS];
    swiglu_config config;
    rounding round;
    int last; /* the index of the node that it writes */
} ffn;

/* ---- Recognising ---- */

/* ggml's tanh GELU is the one that it calls plain. */
static bool find_activation(const struct ggml_tensor *glu, swiglu_activation *act) {
    const float beta = ggml_get_op_params_f32(glu, 2), limit = ggml_get_op_params_f32(glu, 3);
    switch (ggml.get_glu_op(glu)) {
    case GGML_GLU_OP_SWIGLU: act->function = SWIGLU_SWISH; return true;
    case GGML_GLU_OP_GEGLU: act->function = SWIGLU_GELU_TANH; return true;
    case GGML_GLU_OP_GEGLU_ERF: act->function = SWIGLU_GELU; return true;
    case GGML_GLU_OP_REGLU: act->function = SWIGLU_RELU; return true;
    case GGML_GLU_OP_SWIGLU_CLAMP:
        *act = (swiglu_activation){.gate_max = limit, .up_limit = limit};
        return limit > 0;
    case GGML_GLU_OP_SWIGLU_OAI:
        *act =
            (swiglu_activation){.beta = beta, .gate_max = limit, .up_limit = limit, .up_offset = 1};
        return limit > 0 && beta > 0;
    default: return false;
    }
}

/* Gate and up in either order, their GLU, and down, where nothing else reads the first three. */
static bool find_ffn(const struct ggml_cgraph *graph, int first, ffn *f) {
    enum { STEPS = 4 };
    const struct ggml_tensor *steps[STEPS];
    for (int i = 0, at = first; i < STEPS; i++, at = next_step(graph, at + 1)) {
        if (at == graph->n_nodes || (i < STEPS - 1 && !ggml_node_has_n_uses(graph, at, 1)))
            return false;
        steps[i] = graph->nodes[at];
        f->last = at;
    }
    const struct ggml_tensor *glu = steps[2], *down = steps[3];
    const struct ggml_tensor *gate = glu->src[0], *up = glu->src[1];
    if (glu->op != GGML_OP_GLU || down->src[1] != glu ||
        !((gate == steps[0] && up == steps[1]) || (gate == steps[1] && up == steps[0])))
        return false;
    f->products[GATE] = gate;
    f->products[UP] = up;
    f->products[DOWN] = down;
    for (int i = 0; i < PRODUCTS; i++) {
        const struct ggml_tensor *p = f->products[i];
        if (!is_our_product(p) || p->op != gate->op || p->src[2] != gate->src[2] ||
            p->src[0]->ne[2] != gate->src[0]->ne[2] ||
            ggml.prec_get_src(p, 1) != ggml.prec_get_src(gate, 1) ||
            (p->op == GGML_OP_MUL_MAT && !is_flat_product(p)))
            return false;
    }
    f->config = (swiglu_config){.d_model = (size_t)down->ne[0], .d_hidden = (size_t)gate->ne[0]};
    return up->src[1] == gate->src[1] && gate->src[1]->ne[0] == down->ne[0] &&
           find_activation(glu, &f->config.activation);
}

/* Whether a node is a view of what the experts in one place of every token gave. */
static bool is_slot_view(const struct ggml_tensor *view, const struct ggml_tensor *weighted,
                         int64_t place) {
    return view->op == GGML_OP_VIEW && view->src[0] == weighted &&
           view->view_offs == (size_t)place * weighted->nb[1] && view->ne[0] == weighted->ne[0] &&
           view->ne[1] == weighted->ne[2] && ggml.nrows(view) == view->ne[1] &&
           view->nb[1] == weighted->nb[2];
}

/* After the experts, llama.cpp multiplies by their weights, views each place, and adds the views
 * up. Returns the weights, and moves `last` to the sum. */
static const struct ggml_tensor *find_weighted_sum(const struct ggml_cgraph *graph, ffn *f) {
    const struct ggml_tensor *down = f->products[DOWN];
    const int places = (int)down->ne[1], at = next_step(graph, f->last + 1);
    if (at == graph->n_nodes || !ggml_node_has_n_uses(graph, f->last, 1)) return NULL;
    const struct ggml_tensor *weighted = graph->nodes[at], *weights = weighted->src[1];
    if (weighted->op != GGML_OP_MUL || weighted->src[0] != down || weighted->view_src ||
        weights->type != GGML_TYPE_F32 || !ggml.is_contiguous(weights) || weights->ne[0] != 1 ||
        weights->ne[1] != places || weights->ne[2] != down->ne[2])
        return NULL;
    f->last = places == 1 ? at : at + 2 * places - 1;
    if (places == 1) return weights;
    if (f->last >= graph->n_nodes || !ggml_node_has_n_uses(graph, at, places)) return NULL;

    const struct ggml_tensor *sum = graph->nodes[at + 1];
    for (int place = 0; place < places; place++) {
        const int view_at = at + 1 + place, add_at = at + places + place;
        const struct ggml_tensor *view = graph->nodes[view_at], *add = graph->nodes[add_at];
        if (!is_slot_view(view, weighted, place) || ggml_node_get_use_count(graph, view_at) != 1 ||
            (view->flags & GGML_TENSOR_FLAG_OUTPUT))
            return NULL;
        if (place == 0) continue;
        if (add->op != GGML_OP_ADD || add->src[0] != sum || add->src[1] != view || add->view_src ||
            (add_at < f->last && !ggml_node_has_n_uses(graph, add_at, 1)))
            return NULL;
        sum = add;
    }
    return weights;
}

/* ---- Running ---- */

static bool open_ffn(runner *r, ffn *f) {
    for (int i = 0; i < PRODUCTS; i++) {
        if (!open_matrices(f->products[i]->src[0], &r->workers, &f->weights[i]) ||
            f->weights[i].pieces > 1)
            return false;
        const rounding round = rounding_for(r, f->products[i]);
        f->round.int8 |= round.int8;
        f->round.bf16 |= round.bf16;
    }
    return true;
}

static bool make_layer(const ffn *f, size_t expert, swiglu_layer **layer) {
    const swiglu_layer_desc desc = {.gate = matrix_at(&f->weights[GATE], expert, 0),
                                    .up = matrix_at(&f->weights[UP], expert, 0),
                                    .down = matrix_at(&f->weights[DOWN], expert, 0),
                                    .int8_activations = f->round.int8,
                                    .bf16_activations = f->round.bf16};
    return swiglu_layer_create(&f->config, &desc, layer) == SWIGLU_OK;
}

static bool run_dense(runner *r, const ffn *f, float *y) {
    const struct ggml_tensor *x = f->products[GATE]->src[1];
    swiglu_batch batch = {.tokens = (size_t)ggml.nrows(x),
                          .x = x->data,
                          .y = y,
                          .x_stride = flat_stride(x),
                          ON_WORKERS(&r->workers)};
    swiglu_layer *layer = NULL;
    size_t bytes;
    const bool ran = make_layer(f, 0, &layer) &&
                     swiglu_layer_workspace_bytes(layer, &batch, &bytes) == SWIGLU_OK &&
                     give_workspace(r, &batch, bytes) &&
                     swiglu_layer_run(layer, &batch) == SWIGLU_OK;
    swiglu_layer_destroy(layer);
    r->ran.ffns += ran;
    return ran;
}

static bool run_mixture(runner *r, const ffn *f, const struct ggml_tensor *weights, float *y) {
    const struct ggml_tensor *gate = f->products[GATE], *x = gate->src[1];
    const size_t count = (size_t)gate->src[0]->ne[2], slots = (size_t)ggml.nrows(gate);
    if (!reserve(&r->staging, count * sizeof(swiglu_layer *) + slots * sizeof(int32_t)))
        return false;
    swiglu_layer **layers = r->staging.memory;
    int32_t *chosen = (int32_t *)(layers + count);
    for (size_t i = 0; i < count; i++) layers[i] = NULL;

    /* Only the chosen experts get a layer. The library refuses an index that is out of range. */
    bool ran = true;
    for (size_t slot = 0; slot < slots && ran; slot++) {
        chosen[slot] = expert_in_slot(gate, slot);
        const size_t expert = (size_t)chosen[slot];
        if (expert < count && !layers[expert]) ran = make_layer(f, expert, &layers[expert]);
    }
    const swiglu_experts experts = {layers, count, (size_t)gate->ne[1], chosen, weights->data};
    swiglu_batch batch = {.tokens = (size_t)x->ne[2],
                          .x = x->data,
                          .y = y,
                          .x_stride = x->nb[2] / sizeof(float),
                          ON_WORKERS(&r->workers)};
    size_t bytes;
    ran = ran && swiglu_experts_workspace_bytes(&experts, &batch, &bytes) == SWIGLU_OK &&
          give_workspace(r, &batch, bytes) && swiglu_experts_run(&experts, &batch) == SWIGLU_OK;
    for (size_t i = 0; i < count; i++) swiglu_layer_destroy(layers[i]);
    r->ran.mixtures += ran;
    return ran;
}

/* ggml may have put the result over x, which it takes to be dead by then. The library refuses such
 * an overlap, and the nodes then run one by one. */
int run_fused(runner *r, const struct ggml_cgraph *graph, int first) {
    ffn f = {0};
    if (!find_ffn(graph, first, &f)) return first;
    bool ran;
    if (f.products[GATE]->op == GGML_OP_MUL_MAT) {
        ran = open_ffn(r, &f) && run_dense(r, &f, graph->nodes[f.last]->data);
    } else {
        const bool experts_share_x = f.products[GATE]->src[1]->ne[1] == 1;
        const struct ggml_tensor *weights = experts_share_x ? find_weighted_sum(graph, &f) : NULL;
        ran = weights && open_ffn(r, &f) && run_mixture(r, &f, weights, graph->nodes[f.last]->data);
    }
    return ran ? f.last + 1 : first;
}
