/* Causal attention with RoPE, on the library's pool. */
#include "llama.h"

#include <math.h>
#include <string.h>

enum { SPAN = 128 }; /* positions that are scored at a time */

typedef struct attention {
    const llama_model *model;
    const llama_state *state;
    size_t tokens;
    float *keys;
    const float *values;
} attention;

/* GGUF's Llama weights are arranged so that a pair is two neighbours. */
static void rotate_token(void *arg, size_t token) {
    const attention *a = arg;
    const llama_model *m = a->model;
    const size_t position = a->state->position + token;
    float *queries = a->state->heads + (token * m->heads * m->head_size);
    float *keys = a->keys + (position * m->kv_heads * m->head_size);
    for (size_t pair = 0; pair < m->rotated_pairs; pair++) {
        const double angle = (double)position * m->frequencies[pair];
        const float cosine = (float)(m->rope_gain * cos(angle));
        const float sine = (float)(m->rope_gain * sin(angle));
        for (size_t h = 0; h < m->heads + m->kv_heads; h++) {
            float *head = h < m->heads ? queries + (h * m->head_size)
                                       : keys + ((h - m->heads) * m->head_size);
            const float x = head[2 * pair], y = head[(2 * pair) + 1];
            head[2 * pair] = (x * cosine) - (y * sine);
            head[(2 * pair) + 1] = (x * sine) + (y * cosine);
        }
    }
}

/* Four floats, which every CPU multiplies at once. The compiler would not reorder a sum itself. */
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
enum { QUADS = 4, STEP = 4 * QUADS };

static float dot(size_t n, const float *x, const float *y) {
    quad sums[QUADS] = {0};
    size_t i = 0;
    for (; i + STEP <= n; i += STEP)
        for (size_t q = 0; q < QUADS; q++)
            sums[q] += ((const quad *)(x + i))[q] * ((const quad *)(y + i))[q];
    const quad all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float sum = (all[0] + all[1]) + (all[2] + all[3]);
    for (; i < n; i++) sum += x[i] * y[i];
    return sum;
}

/* sum += the `count` rows of `n` values, each times its weight. */
static void add_rows(size_t n, float *sum, size_t count, const float *weights, const float *rows,
                     size_t stride) {
    size_t i = 0;
    for (; i + STEP <= n; i += STEP) {
        quad sums[QUADS] = {0};
        for (size_t t = 0; t < count; t++)
            for (size_t q = 0; q < QUADS; q++)
                sums[q] += weights[t] * ((const quad *)(rows + (t * stride) + i))[q];
        for (size_t q = 0; q < QUADS; q++) ((quad *)(sum + i))[q] += sums[q];
    }
    for (; i < n; i++)
        for (size_t t = 0; t < count; t++) sum[i] += weights[t] * rows[(t * stride) + i];
}

/* One head of one token. The softmax is rescaled as it goes, so a task needs only its stack. */
static void attend(void *arg, size_t task) {
    const attention *a = arg;
    const llama_model *m = a->model;
    const size_t h = task / a->tokens, token = task % a->tokens;
    const size_t size = m->head_size, stride = m->kv_heads * size;
    const size_t shared = h * m->kv_heads / m->heads * size, end = a->state->position + token + 1;
    float *head = a->state->heads + (((token * m->heads) + h) * size);
    const float scale = 1 / sqrtf((float)size);
    float sum[LLAMA_MAX_HEAD_SIZE], scores[SPAN], highest = -INFINITY, total = 0;
    memset(sum, 0, size * sizeof *sum);
    for (size_t start = 0; start < end; start += SPAN) {
        const size_t count = end - start < SPAN ? end - start : SPAN;
        const size_t first = (start * stride) + shared;
        const float earlier = highest;
        for (size_t t = 0; t < count; t++) {
            scores[t] = scale * dot(size, head, a->keys + first + (t * stride));
            if (scores[t] > highest) highest = scores[t];
        }
        const float kept = expf(earlier - highest);
        total *= kept;
        for (size_t i = 0; i < size; i++) sum[i] *= kept;
        for (size_t t = 0; t < count; t++) total += scores[t] = expf(scores[t] - highest);
        add_rows(size, sum, count, scores, a->values + first, stride);
    }
    for (size_t i = 0; i < size; i++) head[i] = sum[i] / total;
}

void llama_attend(const llama_model *model, const llama_state *state, size_t tokens, float *keys,
                  const float *values) {
    attention a = {model, state, tokens, keys, values};
    swiglu_pool_run(model->pool, tokens, rotate_token, &a);
    swiglu_pool_run(model->pool, tokens * model->heads, attend, &a);
}
