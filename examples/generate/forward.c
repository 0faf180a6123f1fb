/* The forward pass, for one token or a whole prompt at once. It allocates nothing. */
#include "llama.h"
#include "refusal.h"

#include <stdlib.h>

static swiglu_batch batch_of(const llama_state *s, size_t tokens, const float *x, float *y) {
    swiglu_batch batch = s->shared;
    batch.tokens = tokens;
    batch.x = x;
    batch.y = y;
    batch.accumulate = y == s->x; /* whatever is written to the residual stream is added to it */
    return batch;
}

static bool project(const swiglu_linear *linear, swiglu_batch batch) {
    return accepted(swiglu_linear_run(linear, &batch));
}

static bool run_block(const llama_model *m, llama_state *s, size_t index, size_t tokens) {
    const llama_block *block = &m->blocks[index];
    const size_t kv_width = m->kv_heads * m->head_size, cached = s->position * kv_width;
    float *keys = s->keys + (index * s->capacity * kv_width);
    float *values = s->values + (index * s->capacity * kv_width);

    /* Q, K and V in one call. The keys and values go straight into the cache. */
    const swiglu_linears qkv = {.layers = block->qkv,
                                .count = 3,
                                .y = (float *[]){s->heads, keys + cached, values + cached}};
    const swiglu_batch input = batch_of(s, tokens, s->x, NULL);
    if (!accepted(swiglu_linears_run(&qkv, &input))) return false;
    llama_rotate(m, s, tokens, keys);

    /* Each query is replaced with what it attends to. */
    const swiglu_attention attention = {.heads = m->heads,
                                        .cache_heads = m->kv_heads,
                                        .key_width = m->head_size,
                                        .rows = s->position + tokens,
                                        .keys.data = keys,
                                        .values.data = values,
                                        .causal = true};
    const swiglu_batch queries = batch_of(s, tokens, s->heads, s->heads);
    if (!accepted(swiglu_attend(&attention, &queries))) return false;
    if (!project(block->output, batch_of(s, tokens, s->heads, s->x))) return false;

    /* The whole FFN block: x += down(silu(gate(norm x)) * up(norm x)). */
    const swiglu_batch residual = batch_of(s, tokens, s->x, s->x);
    return accepted(swiglu_layer_run(block->ffn, &residual));
}

static bool embed(const llama_model *m, size_t id, float *x) {
    swiglu_matrix row = m->embedding;
    row.data = (const uint8_t *)row.data + (id * row.row_stride_bytes);
    if (!accepted(swiglu_decode(&row, 1, m->d_model, x))) return false;
    /* The system maps far more than the row, and a packed head may hold it all already. */
    if (m->packed)
        release_pages((byte_span){m->embedding.data, m->vocabulary * row.row_stride_bytes});
    return true;
}

bool llama_forward(const llama_model *model, llama_state *state, const size_t *ids, size_t tokens,
                   float *logits, size_t logit_rows) {
    for (size_t t = 0; t < tokens; t++)
        if (!embed(model, ids[t], state->x + (t * model->d_model))) return false;
    for (size_t i = 0; i < model->block_count; i++)
        if (!run_block(model, state, i, tokens)) return false;
    state->position += tokens;
    const float *last = state->x + ((tokens - logit_rows) * model->d_model);
    return project(model->head, batch_of(state, logit_rows, last, logits));
}

/* ---- Memory ---------------------------------------------------------------------------------- */

/* One workspace serves every layer, so it has the size that the most demanding one asks for. */
static bool measure_workspace(const llama_model *m, const swiglu_batch *batch, size_t *largest) {
    if (!accepted(swiglu_linear_workspace_bytes(m->head, batch, largest))) return false;
    for (const llama_block *block = m->blocks; block < m->blocks + m->block_count; block++) {
        const swiglu_linears qkv = {.layers = block->qkv, .count = 3};
        const swiglu_attention attention = {.heads = m->heads, .key_width = m->head_size};
        size_t bytes[4];
        if (!accepted(swiglu_attend_workspace_bytes(&attention, batch, &bytes[3])) ||
            !accepted(swiglu_linears_workspace_bytes(&qkv, batch, &bytes[0])) ||
            !accepted(swiglu_linear_workspace_bytes(block->output, batch, &bytes[1])) ||
            !accepted(swiglu_layer_workspace_bytes(block->ffn, batch, &bytes[2])))
            return false;
        for (size_t i = 0; i < 4; i++)
            if (bytes[i] > *largest) *largest = bytes[i];
    }
    return true;
}

bool llama_state_create(const llama_model *model, size_t capacity, size_t batch,
                        llama_state *state) {
    const swiglu_batch largest = {
        .tokens = batch, .parallel_for = swiglu_pool_run, .pool = model->pool};
    const size_t head_bytes = model->head_size * sizeof(float);
    size_t bytes = 0;
    if (!measure_workspace(model, &largest, &bytes)) return false;
    *state = (llama_state){
        .capacity = capacity,
        .keys = allocate_or_refuse(model->block_count * capacity, model->kv_heads * head_bytes),
        .values = allocate_or_refuse(model->block_count * capacity, model->kv_heads * head_bytes),
        .x = allocate_or_refuse(batch, model->d_model * sizeof(float)),
        .heads = allocate_or_refuse(batch, model->heads * head_bytes),
        .shared = {.parallel_for = swiglu_pool_run,
                   .pool = model->pool,
                   .workspace = allocate_or_refuse(bytes, 1),
                   .workspace_bytes = bytes},
    };
    return state->keys && state->values && state->x && state->heads && state->shared.workspace;
}

void llama_state_free(llama_state *state) {
    free(state->keys);
    free(state->values);
    free(state->x);
    free(state->heads);
    free(state->shared.workspace);
}
