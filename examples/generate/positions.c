/* RoPE, on the library's pool. */
#include "llama.h"

#include <math.h>

typedef struct rotation {
    const llama_model *model;
    const llama_state *state;
    float *keys;
} rotation;

/* GGUF's Llama weights are arranged so that a pair is two neighbours. */
static void rotate_token(void *arg, size_t token) {
    const rotation *a = arg;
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

void llama_rotate(const llama_model *model, const llama_state *state, size_t tokens, float *keys) {
    swiglu_pool_run(model->pool, tokens, rotate_token,
                    &(rotation){.model = model, .state = state, .keys = keys});
}
