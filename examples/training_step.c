/* Training steps: forward, the loss's gradient, backward, and gradient descent. The layer learns to
 * multiply each input by the next one. */
#include "must.h"

enum { TOKENS = 64, D_MODEL = 8, D_HIDDEN = 32, MATRIX = D_MODEL * D_HIDDEN, STEPS = 500 };
enum { GATE, UP, DOWN, MATRICES };

static float weight[MATRICES][MATRIX], gradient[MATRICES][MATRIX];
static float x[TOKENS * D_MODEL], y[TOKENS * D_MODEL], dy[TOKENS * D_MODEL];

/* Gives the mean squared error, and writes its gradient to dy. */
static float loss_of_outputs(void) {
    float loss = 0;
    for (int i = 0; i < TOKENS * D_MODEL; i++) {
        const int next = i - i % D_MODEL + (i + 1) % D_MODEL;
        const float miss = y[i] - x[i] * x[next];
        loss += miss * miss / (TOKENS * D_MODEL);
        dy[i] = 2 * miss / (TOKENS * D_MODEL);
    }
    return loss;
}

int main(void) {
    const swiglu_config config = {.d_model = D_MODEL, .d_hidden = D_HIDDEN};
    const swiglu_weights weights = {.gate = weight[GATE], .up = weight[UP], .down = weight[DOWN]};
    const swiglu_grads grads = {
        .dy = dy, .gate = gradient[GATE], .up = gradient[UP], .down = gradient[DOWN]};
    for (int m = 0; m < MATRICES; m++) must(swiglu_init_normal(MATRIX, weight[m], m, 0.2f));

    /* Forward leaves its projections in `saved`. Without it, backward would compute them again. */
    swiglu_batch batch = {.tokens = TOKENS, .x = x, .y = y};
    must(swiglu_saved_bytes(&config, TOKENS, &batch.saved_bytes));
    batch.saved = must_allocate(batch.saved_bytes, 1);

    for (int step = 0; step <= STEPS; step++) {
        must(swiglu_init_normal(TOKENS * D_MODEL, x, MATRICES + step, 1));
        must(swiglu_forward(&config, &weights, &batch));
        const float loss = loss_of_outputs();
        must(swiglu_backward(&config, &weights, &batch, &grads));
        for (int m = 0; m < MATRICES; m++)
            for (int i = 0; i < MATRIX; i++) weight[m][i] -= 0.5f * gradient[m][i];
        if (step % 100 == 0) printf("step %3d: loss %.4f\n", step, loss);
    }
    free(batch.saved);
    return 0;
}
