#include "products.h"

#include "messages.h"

bool reserve(scratch *space, size_t bytes) {
    if (bytes <= space->bytes) return true;
    free(space->memory);
    space->memory = malloc(bytes);
    space->bytes = space->memory ? bytes : 0;
    if (!space->memory) log_line(GGML_LOG_LEVEL_ERROR, "cannot allocate %zu bytes", bytes);
    return space->memory != NULL;
}

bool give_workspace(runner *r, swiglu_batch *batch, size_t bytes) {
    if (!reserve(&r->workspace, bytes)) return false;
    batch->workspace = r->workspace.memory;
    batch->workspace_bytes = r->workspace.bytes;
    return true;
}

static bool succeeded(swiglu_status status) {
    if (status != SWIGLU_OK) log_line(GGML_LOG_LEVEL_ERROR, "%s", swiglu_last_error());
    return status == SWIGLU_OK;
}

rounding rounding_for(const runner *r, const struct ggml_tensor *product) {
    const enum ggml_type type = product->src[0]->type;
    /* The graph may name the coarsest precision that it accepts. Finer ones have lower numbers. */
    const enum ggml_prec asked = ggml.prec_get_src(product, 1);
    const enum ggml_prec coarsest = r->exact                       ? GGML_PREC_F32
                                    : asked == GGML_PREC_UNDEFINED ? GGML_PREC_Q8
                                                                   : asked;
    return (rounding){.int8 = ggml.blck_size(type) > 1 && coarsest >= GGML_PREC_Q8,
                      .bf16 = type == GGML_TYPE_BF16 && coarsest >= GGML_PREC_BF16};
}

/* ---- Matrices on one input, run together ---- */

enum { MOST_IN_A_CALL = 16 }; /* of swiglu_linears_run */

typedef struct call {
    runner *runner;
    swiglu_batch batch;
    size_t count;
    swiglu_linear *layers[MOST_IN_A_CALL];
    float *y[MOST_IN_A_CALL];
    size_t y_strides[MOST_IN_A_CALL];
    bool failed;
} call;

static call start_call(runner *r, const void *x, size_t tokens, size_t x_stride) {
    return (call){
        .runner = r,
        .batch = {.tokens = tokens, .x = x, .x_stride = x_stride, ON_WORKERS(&r->workers)}};
}

/* Runs what has been added, and empties the call. */
static bool finish_call(call *c) {
    const swiglu_linears linears = {c->layers, c->count, c->y, c->y_strides};
    size_t bytes;
    if (c->count && !c->failed)
        c->failed = !succeeded(swiglu_linears_workspace_bytes(&linears, &c->batch, &bytes)) ||
                    !give_workspace(c->runner, &c->batch, bytes) ||
                    !succeeded(swiglu_linears_run(&linears, &c->batch));
    while (c->count) swiglu_linear_destroy(c->layers[--c->count]);
    return !c->failed;
}

/* Adds one of the product's matrices, which writes dense rows to y. */
static void add_to_call(call *c, const struct ggml_tensor *product, const matrices *all,
                        size_t index, float *y) {
    const rounding round = rounding_for(c->runner, product);
    for (size_t piece = 0; piece < all->pieces && !c->failed; piece++) {
        if (c->count == MOST_IN_A_CALL && !finish_call(c)) return;
        const swiglu_linear_desc desc = {.d_in = (size_t)all->tensor->ne[0],
                                         .d_out = rows_in_piece(all, piece),
                                         .weight = matrix_at(all, index, piece),
                                         .int8_activations = round.int8,
                                         .bf16_activations = round.bf16};
        c->failed = !succeeded(swiglu_linear_create(&desc, &c->layers[c->count]));
        if (c->failed) return;
        c->y[c->count] = y + piece * all->piece_rows;
        c->y_strides[c->count++] = (size_t)all->tensor->ne[1];
    }
}

static float *row_at(const struct ggml_tensor *t, size_t i1, size_t i2, size_t i3) {
    return (float *)((char *)t->data + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3]);
}

/* ---- MUL_MAT ---- */

size_t flat_stride(const struct ggml_tensor *x) {
    return x->ne[1] > 1 ? x->nb[1] / sizeof(float) : 0;
}

bool is_flat_product(const struct ggml_tensor *node) {
    const struct ggml_tensor *w = node->src[0], *x = node->src[1];
    return node->op == GGML_OP_MUL_MAT && w->ne[2] * w->ne[3] == 1 &&
           (x->ne[2] * x->ne[3] == 1 || ggml.is_contiguous(x));
}

bool run_group(runner *r, const struct ggml_tensor *const *nodes, size_t count) {
    const struct ggml_tensor *x = nodes[0]->src[1];
    call c = start_call(r, x->data, (size_t)ggml.nrows(x), flat_stride(x));
    for (size_t i = 0; i < count && !c.failed; i++) {
        matrices all;
        c.failed = !open_matrices(nodes[i]->src[0], &r->workers, &all);
        add_to_call(&c, nodes[i], &all, 0, nodes[i]->data);
    }
    return finish_call(&c);
}

/* Each matrix serves a block of x's third and fourth dimensions. */
static bool run_batched(runner *r, const struct ggml_tensor *node, const matrices *all) {
    const struct ggml_tensor *w = node->src[0], *x = node->src[1];
    for (int64_t i3 = 0; i3 < x->ne[3]; i3++)
        for (int64_t i2 = 0; i2 < x->ne[2]; i2++) {
            const int64_t index = i3 * w->ne[3] / x->ne[3] * w->ne[2] + i2 * w->ne[2] / x->ne[2];
            call c = start_call(r, row_at(x, 0, i2, i3), (size_t)x->ne[1], flat_stride(x));
            add_to_call(&c, node, all, (size_t)index, row_at(node, 0, i2, i3));
            if (!finish_call(&c)) return false;
        }
    return true;
}

/* ---- MUL_MAT_ID ---- */

enum { NO_EXPERT = -1 };

int32_t expert_in_slot(const struct ggml_tensor *product, size_t slot) {
    const struct ggml_tensor *ids = product->src[2];
    const size_t per_token = (size_t)ids->ne[0];
    const size_t offset = slot / per_token * ids->nb[1] + slot % per_token * ids->nb[0];
    return *(const int32_t *)((const char *)ids->data + offset);
}

static const float *input_of_slot(const struct ggml_tensor *node, size_t slot) {
    const struct ggml_tensor *x = node->src[1];
    const size_t per_token = (size_t)node->ne[1];
    return row_at(x, slot % per_token % (size_t)x->ne[1], slot / per_token, 0);
}

static float *output_of_slot(const struct ggml_tensor *node, size_t slot) {
    return (float *)node->data + slot * (size_t)node->ne[0];
}

/* One token's experts have a row each, and those with the same input run together. */
static bool run_one_token(runner *r, const struct ggml_tensor *node, const matrices *all) {
    call c = start_call(r, input_of_slot(node, 0), 1, 0);
    for (size_t slot = 0; slot < (size_t)node->ne[1]; slot++) {
        if (input_of_slot(node, slot) != c.batch.x) finish_call(&c);
        c.batch.x = input_of_slot(node, slot);
        const int32_t expert = expert_in_slot(node, slot);
        if (expert != NO_EXPERT)
            add_to_call(&c, node, all, (size_t)expert, output_of_slot(node, slot));
    }
    return finish_call(&c);
}

/* Each expert's slots form a chain, whose rows are copied together a tile at a time. */
static bool run_expert_by_expert(runner *r, const struct ggml_tensor *node, const matrices *all) {
    enum { TILE = 256 };
    const size_t slots = (size_t)ggml.nrows(node), experts = (size_t)all->tensor->ne[2];
    const size_t d_in = (size_t)all->tensor->ne[0], d_out = (size_t)node->ne[0];
    const size_t tile = MIN(slots, TILE);
    if (!reserve(&r->staging,
                 (experts + slots) * sizeof(size_t) + tile * (d_in + d_out) * sizeof(float)))
        return false;
    size_t *first = r->staging.memory, *next = first + experts;
    float *x = (float *)(next + slots), *y = x + tile * d_in;
    for (size_t expert = 0; expert < experts; expert++) first[expert] = slots;
    for (size_t slot = slots; slot--;) {
        const int32_t expert = expert_in_slot(node, slot);
        if (expert == NO_EXPERT) continue;
        next[slot] = first[expert];
        first[expert] = slot;
    }

    for (size_t expert = 0; expert < experts; expert++)
        for (size_t slot = first[expert]; slot < slots;) {
            size_t rows = 0;
            for (size_t s = slot; s < slots && rows < tile; s = next[s])
                memcpy(x + rows++ * d_in, input_of_slot(node, s), d_in * sizeof(float));
            call c = start_call(r, x, rows, 0);
            add_to_call(&c, node, all, expert, y);
            if (!finish_call(&c)) return false;
            for (size_t row = 0; row < rows; row++, slot = next[slot])
                memcpy(output_of_slot(node, slot), y + row * d_out, d_out * sizeof(float));
        }
    return true;
}

static bool run_routed(runner *r, const struct ggml_tensor *node, const matrices *all) {
    const long experts = (long)all->tensor->ne[2];
    for (size_t slot = 0; slot < (size_t)ggml.nrows(node); slot++) {
        const long expert = expert_in_slot(node, slot);
        if (expert < NO_EXPERT || expert >= experts) {
            log_line(GGML_LOG_LEVEL_ERROR, "%s chooses expert %ld, but there are %ld", node->name,
                     expert, experts);
            return false;
        }
        if (expert == NO_EXPERT) memset(output_of_slot(node, slot), 0, node->nb[1]);
    }
    return node->ne[2] == 1 ? run_one_token(r, node, all) : run_expert_by_expert(r, node, all);
}

bool run_product(runner *r, const struct ggml_tensor *node) {
    if (is_flat_product(node)) return run_group(r, &node, 1);
    matrices all;
    if (!open_matrices(node->src[0], &r->workers, &all)) return false;
    return node->op == GGML_OP_MUL_MAT ? run_batched(r, node, &all) : run_routed(r, node, &all);
}
