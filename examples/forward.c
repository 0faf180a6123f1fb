/* One forward call of an f32 SwiGLU layer. */
#include <stdio.h>
#include <swiglu.h>

enum { TOKENS = 2, D_MODEL = 2, D_HIDDEN = 3 };

int main(void) {
    /* Each matrix is [out, in], as PyTorch stores it. */
    const float gate[D_HIDDEN * D_MODEL] = {1, 0, 0, 1, 1, -1};
    const float up[D_HIDDEN * D_MODEL] = {0, 1, 1, 0, 1, 1};
    const float down[D_MODEL * D_HIDDEN] = {1, 0, 0, 0, 1, 1};
    const float x[TOKENS][D_MODEL] = {{1, 2}, {-1, 3}};
    float y[TOKENS][D_MODEL];

    const swiglu_config config = {.d_model = D_MODEL, .d_hidden = D_HIDDEN};
    const swiglu_weights weights = {.gate = gate, .up = up, .down = down};
    const swiglu_batch batch = {.tokens = TOKENS, .x = &x[0][0], .y = &y[0][0]};
    if (swiglu_forward(&config, &weights, &batch) != SWIGLU_OK) {
        fprintf(stderr, "%s\n", swiglu_last_error());
        return 1;
    }
    for (int t = 0; t < TOKENS; t++) printf("token %d: %.4f %.4f\n", t, y[t][0], y[t][1]);
    return 0;
}
