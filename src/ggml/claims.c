#include "claims.h"

#include "weights.h"

/* A fork of ggml may give a type's number another meaning. */
static bool is_our_type(enum ggml_type type) {
    const swiglu_type_info ours = swiglu_describe_type((swiglu_type)type);
    return ours.supported && ours.block_length == (size_t)ggml.blck_size(type) &&
           ours.block_bytes == ggml.type_size(type);
}

static bool has_plain_rows(const struct ggml_tensor *t) {
    return t->nb[0] == ggml.type_size(t->type) &&
           (t->ne[1] == 1 || t->nb[1] >= ggml.row_size(t->type, t->ne[0]));
}

static bool is_on_our_device(const struct ggml_tensor *tensor) {
    const struct ggml_backend_buffer *buffer = root_of(tensor)->buffer;
    return buffer && buffer->buft->device == weights_buffer_type.device;
}

/* Not a result or an input of the graph, nor a tensor that another back end holds. */
static bool is_our_constant(const struct ggml_tensor *tensor) {
    const struct ggml_tensor *root = root_of(tensor);
    return root->op == GGML_OP_NONE && !(root->flags & GGML_TENSOR_FLAG_INPUT) &&
           (!root->buffer || is_on_our_device(root));
}

bool is_our_product(const struct ggml_tensor *node) {
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) return false;
    const struct ggml_tensor *w = node->src[0], *x = node->src[1];
    const bool has_hint = ggml_get_op_params_i32(node, 1) != GGML_HINT_NONE;
    return is_our_constant(w) && is_our_type(w->type) && !ggml.is_empty(w) && has_plain_rows(w) &&
           x->type == GGML_TYPE_F32 && has_plain_rows(x) && node->type == GGML_TYPE_F32 &&
           ggml.is_contiguous(node) && !has_hint;
}

static bool is_weighted_experts(const struct ggml_tensor *node) {
    return node->op == GGML_OP_MUL && node->src[0]->op == GGML_OP_MUL_MAT_ID &&
           is_our_product(node->src[0]) && node->src[1]->ne[0] == 1;
}

/* A node of ggml's between two of ours would split the graph, and keep them from being fused. */
static bool joins_our_products(const struct ggml_tensor *node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    switch (node->op) {
    case GGML_OP_GLU: return b && is_our_product(a) && is_our_product(b);
    case GGML_OP_ROPE: return is_our_product(root_of(a)); /* between Q and K */
    case GGML_OP_MUL: return is_weighted_experts(node);
    case GGML_OP_ADD: return b->view_src && is_weighted_experts(b->view_src);
    default: return false;
    }
}

/* The loader then keeps tied embeddings as one tensor, and not as ggml's and ours. */
static bool looks_up_our_embeddings(const struct ggml_tensor *node) {
    return node->op == GGML_OP_GET_ROWS && is_on_our_device(node->src[0]) &&
           is_our_constant(node->src[0]) && is_our_type(node->src[0]->type);
}

bool claim(const struct ggml_tensor *node) {
    const bool is_product = is_our_product(node);
    bool touches_weights = is_in_weights(node);
    for (int i = is_product ? 1 : 0; i < GGML_MAX_SRC; i++) {
        if (!node->src[i] || !is_in_weights(node->src[i])) continue;
        touches_weights = true;
        keep_original(node->src[i]);
    }
    if (is_product) return true;
    if (ggml_op_is_empty(node->op)) return !root_of(node)->buffer || is_on_our_device(node);
    return (touches_weights || looks_up_our_embeddings(node) || joins_our_products(node)) &&
           cpu_device() && ggml.backend_dev_supports_op(cpu_device(), node);
}
