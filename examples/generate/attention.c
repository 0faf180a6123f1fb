/* Causal attention with RoPE, on the library's pool. */
#include "llama.h"

#include <math.h>
#include <string.h>

enum { LANES = 16, SPAN = 128 }; /* partial sums of a dot product; positions scored at a time */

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

/* The compiler may not reorder one sum, but it vectorises several side by side. */
static float dot(size_t n, const float *x, const float *y) {
    float lanes[LANES] = {0};
    for (; n >= LANES; n -= LANES, x += LANES, y += LANES)
        for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += x[lane] * y[lane];
    float sum = 0;
    for (size_t lane = 0; lane < 4; lane++)
        sum += (lanes[lane] + lanes[lane + 4]) + (lanes[lane + 8] + lanes[lane + 12]);
    for (size_t i = 0; i < n; i++) sum += x[i] * y[i];
    return sum;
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
        for (size_t t = 0; t < count; t++) {
            const float weight = expf(scores[t] - highest);
            total += weight;
            for (size_t i = 0; i < size; i++)
                sum[i] += weight * a->values[first + (t * stride) + i];
        }
    }
    for (size_t i = 0; i < size; i++) head[i] = sum[i] / total;
}

void llama_attend(const llama_model *model, const llama_state *state, size_t tokens, float *keys,
                  const float *values) {
    attention a = {model, state, tokens, keys, values};
    swiglu_pool_run(model->pool, tokens, rotate_token, &a);
    swiglu_pool_run(model->pool, tokens * model->heads, attend, &a);
}
