/* The forward pass, for one token or a whole prompt at once. It allocates nothing. */
#include "llama.h"
#include "refusal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Attention ------------------------------------------------------------------------------- */

/* RoPE. GGUF's Llama weights are arranged so that a pair is two neighbours. */
static void rotate(const llama_model *m, size_t position, float *queries, float *keys) {
    for (size_t pair = 0; pair < m->rotated_pairs; pair++) {
        const double angle = (double)position * m->frequencies[pair];
        const float cosine = (float)cos(angle), sine = (float)sin(angle);
        for (size_t h = 0; h < m->heads + m->kv_heads; h++) {
            float *head = h < m->heads ? queries + (h * m->head_size)
                                       : keys + ((h - m->heads) * m->head_size);
            const float a = head[2 * pair], b = head[(2 * pair) + 1];
            head[2 * pair] = (a * cosine) - (b * sine);
            head[(2 * pair) + 1] = (a * sine) + (b * cosine);
        }
    }
}

/* Replaces one head's query with its weighted mean of the first `length` cached values. */
static void attend(const llama_model *m, float *restrict head, const float *keys,
                   const float *values, size_t length, float *restrict scores) {
    const size_t size = m->head_size, stride = m->kv_heads * size;
    float highest = -INFINITY, total = 0;
    for (size_t t = 0; t < length; t++) {
        float dot = 0;
        for (size_t i = 0; i < size; i++) dot += head[i] * keys[(t * stride) + i];
        scores[t] = dot / sqrtf((float)size);
        if (scores[t] > highest) highest = scores[t];
    }
    memset(head, 0, size * sizeof *head);
    for (size_t t = 0; t < length; t++) {
        const float weight = expf(scores[t] - highest);
        total += weight;
        for (size_t i = 0; i < size; i++) head[i] += weight * values[(t * stride) + i];
    }
    for (size_t i = 0; i < size; i++) head[i] /= total;
}

/* ---- The model ------------------------------------------------------------------------------- */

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
    const size_t width = m->heads * m->head_size, kv_width = m->kv_heads * m->head_size;
    float *keys = s->keys + (index * s->capacity * kv_width);
    float *values = s->values + (index * s->capacity * kv_width);

    if (!project(block->query, batch_of(s, tokens, s->x, s->heads)) ||
        !project(block->key, batch_of(s, tokens, s->x, keys + (s->position * kv_width))) ||
        !project(block->value, batch_of(s, tokens, s->x, values + (s->position * kv_width))))
        return false;
    for (size_t t = 0; t < tokens; t++) {
        const size_t position = s->position + t;
        float *heads = s->heads + (t * width);
        rotate(m, position, heads, keys + (position * kv_width));
        for (size_t h = 0; h < m->heads; h++) {
            const size_t shared = h * m->kv_heads / m->heads * m->head_size;
            attend(m, heads + (h * m->head_size), keys + shared, values + shared, position + 1,
                   s->scores);
        }
    }
    if (!project(block->output, batch_of(s, tokens, s->heads, s->x))) return false;

    /* The whole FFN block: x += down(silu(gate(norm x)) * up(norm x)). */
    const swiglu_batch residual = batch_of(s, tokens, s->x, s->x);
    return accepted(swiglu_layer_run(block->ffn, &residual));
}

static bool embed(const llama_model *m, size_t id, float *x) {
    size_t row_bytes = 0;
    if (!accepted(swiglu_row_bytes(m->embedding->type, m->d_model, &row_bytes))) return false;
    const swiglu_matrix row = {.data = m->embedding->data + (id * row_bytes),
                               .type = m->embedding->type};
    return accepted(swiglu_decode(&row, 1, m->d_model, x));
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
        size_t bytes[5];
        if (!accepted(swiglu_linear_workspace_bytes(block->query, batch, &bytes[0])) ||
            !accepted(swiglu_linear_workspace_bytes(block->key, batch, &bytes[1])) ||
            !accepted(swiglu_linear_workspace_bytes(block->value, batch, &bytes[2])) ||
            !accepted(swiglu_linear_workspace_bytes(block->output, batch, &bytes[3])) ||
            !accepted(swiglu_layer_workspace_bytes(block->ffn, batch, &bytes[4])))
            return false;
        for (size_t i = 0; i < 5; i++)
            if (bytes[i] > *largest) *largest = bytes[i];
    }
    return true;
}

bool llama_state_create(const llama_model *model, size_t capacity, size_t batch,
                        llama_state *state) {
    const swiglu_batch largest = {.tokens = batch, .threads = model->threads};
    const size_t head_bytes = model->head_size * sizeof(float);
    size_t bytes = 0;
    if (!measure_workspace(model, &largest, &bytes)) return false;
    *state = (llama_state){
        .capacity = capacity,
        .keys = allocate_or_refuse(model->block_count * capacity, model->kv_heads * head_bytes),
        .values = allocate_or_refuse(model->block_count * capacity, model->kv_heads * head_bytes),
        .x = allocate_or_refuse(batch, model->d_model * sizeof(float)),
        .heads = allocate_or_refuse(batch, model->heads * head_bytes),
        .scores = allocate_or_refuse(capacity, sizeof(float)),
        .shared = {.threads = model->threads,
                   .workspace = allocate_or_refuse(bytes, 1),
                   .workspace_bytes = bytes},
    };
    return state->keys && state->values && state->x && state->heads && state->scores &&
           state->shared.workspace;
}

void llama_state_free(llama_state *state) {
    free(state->keys);
    free(state->values);
    free(state->x);
    free(state->heads);
    free(state->scores);
    free(state->shared.workspace);
}
