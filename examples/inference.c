/* An engine's whole FFN block, x += ffn(rmsnorm(x)), as one call on 4-bit weights.
 * It needs no BLAS, and a run allocates nothing. */
#include <string.h>

#include "must.h"
#include "random_matrix.h"

enum { TOKENS = 4, D_MODEL = 256, D_HIDDEN = 768 };

static swiglu_layer *load_layer(void) {
    void *gate = random_matrix(SWIGLU_Q4_K, D_HIDDEN, D_MODEL, 1);
    void *up = random_matrix(SWIGLU_Q4_K, D_HIDDEN, D_MODEL, 2);
    void *down = random_matrix(SWIGLU_Q8_0, D_MODEL, D_HIDDEN, 3);
    float norm_weight[D_MODEL];
    for (int i = 0; i < D_MODEL; i++) norm_weight[i] = 1;

    const swiglu_config config = {.d_model = D_MODEL, .d_hidden = D_HIDDEN};
    const swiglu_layer_desc desc = {.gate = {.data = gate, .type = SWIGLU_Q4_K},
                                    .up = {.data = up, .type = SWIGLU_Q4_K},
                                    .down = {.data = down, .type = SWIGLU_Q8_0},
                                    .pack = true,
                                    .int8_activations = true,
                                    .normalize = true,
                                    .norm = {.weight = norm_weight}};
    swiglu_layer *layer = NULL;
    must(swiglu_layer_create(&config, &desc, &layer));
    /* A packed layer has its own copy of everything. */
    free(gate);
    free(up);
    free(down);
    return layer;
}

int main(void) {
    swiglu_layer *layer = load_layer();
    float stream[TOKENS * D_MODEL], first_token[D_MODEL];
    must(swiglu_init_normal(TOKENS * D_MODEL, stream, 4, 1));
    memcpy(first_token, stream, sizeof first_token);

    swiglu_batch batch = {.tokens = TOKENS, .x = stream, .y = stream, .accumulate = true};
    must(swiglu_layer_workspace_bytes(layer, &batch, &batch.workspace_bytes));
    batch.workspace = must_allocate(batch.workspace_bytes, 1);
    must(swiglu_layer_run(layer, &batch));

    /* The workspace also serves fewer tokens. */
    batch.tokens = 1;
    batch.x = batch.y = first_token;
    must(swiglu_layer_run(layer, &batch));

    const bool same = memcmp(first_token, stream, sizeof first_token) == 0;
    printf("%s: the first token starts %.4f %.4f; alone, it gets %s bits\n", swiglu_isa(),
           stream[0], stream[1], same ? "the same" : "other");
    free(batch.workspace);
    swiglu_layer_destroy(layer);
    return same ? 0 : 1;
}
