/* An engine's whole FFN block, x += ffn(rmsnorm(x)), as one call on 4-bit weights.
 * It needs no BLAS, and a run allocates nothing. */
#include <string.h>

#include "must.h"
#include "random_matrix.h"

enum { TOKENS = 4, D_MODEL = 256, D_HIDDEN = 768 };

/* Each matrix is packed as it is loaded, so only one is ever in memory twice. */
static swiglu_linear *load_matrix(swiglu_type type, size_t d_out, size_t d_in, uint64_t seed) {
    void *data = random_matrix(type, d_out, d_in, seed);
    const swiglu_linear_desc desc = {
        .d_in = d_in, .d_out = d_out, .weight = {.data = data, .type = type}, .pack = true};
    swiglu_linear *matrix = NULL;
    must(swiglu_linear_create(&desc, &matrix));
    free(data);
    return matrix;
}

int main(void) {
    swiglu_linear *gate = load_matrix(SWIGLU_Q4_K, D_HIDDEN, D_MODEL, 1);
    swiglu_linear *up = load_matrix(SWIGLU_Q4_K, D_HIDDEN, D_MODEL, 2);
    swiglu_linear *down = load_matrix(SWIGLU_Q8_0, D_MODEL, D_HIDDEN, 3);
    float norm_weight[D_MODEL];
    for (int i = 0; i < D_MODEL; i++) norm_weight[i] = 1;

    const swiglu_config config = {.d_model = D_MODEL, .d_hidden = D_HIDDEN};
    const swiglu_layer_desc desc = {.gate.packed = gate,
                                    .up.packed = up,
                                    .down.packed = down,
                                    .normalize = true,
                                    .norm.weight = norm_weight,
                                    .fast = true};
    swiglu_layer *layer = NULL;
    must(swiglu_layer_create(&config, &desc, &layer));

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
    swiglu_linear_destroy(gate);
    swiglu_linear_destroy(up);
    swiglu_linear_destroy(down);
    return same ? 0 : 1;
}
