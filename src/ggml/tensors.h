/* Small questions about ggml's tensors. */
#ifndef SWIGLU_GGML_TENSORS_H
#define SWIGLU_GGML_TENSORS_H

#include <string.h>

#include "probe.h"

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

static inline bool is(const tensor *node, operation op) { return operation_of(node) == op; }
static inline const tensor *root_of(const tensor *t) { return t->view_src ? t->view_src : t; }
static inline size_t rows_of(const tensor *t) { return t->ne[1] * t->ne[2] * t->ne[3]; }

static inline bool is_product(const tensor *node) {
    return is(node, OP_MUL_MAT) || is(node, OP_MUL_MAT_ID);
}

static inline bool has_work(const tensor *node) {
    return operation_of(node) > OP_TRANSPOSE && (node->flags & compute_flag) == compute_flag &&
           node->ne[0] && rows_of(node);
}

static inline bool lies_in(const tensor *t, unsigned usage) {
    buffer *home = root_of(t)->buffer;
    return home && ggml.backend_buffer_get_usage(home) == usage;
}

/* A buffer that is not plain memory holds weights that ggml has repacked. */
static inline bool is_in_plain_memory(const tensor *t) {
    buffer *home = root_of(t)->buffer;
    return !home || ggml.backend_buffer_is_host(home);
}

/* No node computes it, and ggml will not lend its memory to another tensor. */
static inline bool is_lasting(const tensor *t) {
    return is(root_of(t), OP_NONE) && !lies_in(t, USAGE_COMPUTE);
}

/* Outside a buffer of weights, a view of a lasting tensor is most likely of a cache. */
static inline bool is_weight(const tensor *t) {
    return is_lasting(t) && (!t->view_src || lies_in(t, USAGE_WEIGHTS));
}

static inline bool is_dense_f32(const tensor *t) {
    return t->type == TYPE_F32 && ggml.is_contiguous(t);
}

/* Each row is dense, and none lies in the one before. */
static inline bool has_plain_rows(const tensor *t) {
    const size_t block = ggml.type_size(t->type);
    return t->ne[0] && rows_of(t) && t->nb[0] == block &&
           (t->ne[1] == 1 || t->nb[1] >= t->ne[0] / (size_t)ggml.blck_size(t->type) * block);
}

/* Rows are counted through the three outer dimensions of `shape`, to which t is broadcast. */
static inline float *row_at(const tensor *t, const tensor *shape, size_t row) {
    const size_t outer = row / shape->ne[1];
    return (float *)((char *)t->data + row % shape->ne[1] % t->ne[1] * t->nb[1] +
                     outer % shape->ne[2] * t->nb[2] + outer / shape->ne[2] * t->nb[3]);
}

static inline float float_param(const tensor *node, int place) {
    float value;
    memcpy(&value, &node->op_params[place], sizeof value);
    return value;
}

static inline bool overlap(const tensor *a, const tensor *b) {
    const uintptr_t p = (uintptr_t)a->data, q = (uintptr_t)b->data;
    return p < q + ggml.nbytes(b) && q < p + ggml.nbytes(a);
}

#endif
