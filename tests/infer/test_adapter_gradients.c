/* Checks that share no formula with the reference: PyTorch's results, and finite differences. */
#include "support/adapter_case.h"

enum { TOKENS = 3, D = 5, H = 7, X_SIZE = TOKENS * D };

static const swiglu_config config = {.d_model = D, .d_hidden = H};

/* Each value is at most 64 roundings away from the inputs, and none is far above the largest. */
static void assert_as_in_fixture(const float *actual, FILE *fixture, size_t n) {
    const float *expected = next_floats(fixture, n);
    float largest = 0;
    for (size_t i = 0; i < n; i++) largest = fmaxf(largest, fabsf(expected[i]));
    for (size_t i = 0; i < n; i++) assert_near(actual[i], expected[i], 64 * ROUNDOFF * largest);
}

static void read_matrix(FILE *fixture, size_t out, size_t in, size_t rank, bool has_bias,
                        swiglu_matrix *matrix, swiglu_adapter *adapter) {
    const float lora_alpha = 6;
    matrix->data = next_floats(fixture, out * in);
    if (has_bias) matrix->bias = next_floats(fixture, out);
    adapter->a = next_floats(fixture, rank * in);
    adapter->b = next_floats(fixture, out * rank);
    adapter->rank = rank;
    adapter->scale = lora_alpha / (float)rank;
}

static void assert_adapters_as_in_fixture(const swiglu_adapters *adapters,
                                          const swiglu_layer_grads *grads, FILE *fixture) {
    assert_as_in_fixture(grads->gate.a, fixture, adapters->gate.rank * D);
    assert_as_in_fixture(grads->gate.b, fixture, adapters->gate.rank * H);
    assert_as_in_fixture(grads->up.a, fixture, adapters->up.rank * D);
    assert_as_in_fixture(grads->up.b, fixture, adapters->up.rank * H);
    assert_as_in_fixture(grads->down.a, fixture, adapters->down.rank * H);
    assert_as_in_fixture(grads->down.b, fixture, adapters->down.rank * D);
}

TEST(a_residual_block_matches_peft) {
    FILE *fixture = open_fixture("peft");
    swiglu_layer_desc desc = {.normalize = true, .norm.weight = next_floats(fixture, D)};
    const float *x = next_floats(fixture, X_SIZE);
    float *dy = next_floats(fixture, X_SIZE);
    swiglu_adapters adapters;
    read_matrix(fixture, H, D, 2, true, &desc.gate, &adapters.gate);
    read_matrix(fixture, H, D, 3, true, &desc.up, &adapters.up);
    read_matrix(fixture, D, H, 4, true, &desc.down, &adapters.down);
    swiglu_layer *layer = create_layer(&config, &desc);
    const swiglu_batch batch = {.tokens = TOKENS,
                                .x = x,
                                .y = guarded_copy(x, X_SIZE * sizeof *x),
                                .accumulate = true,
                                .adapters = &adapters};
    swiglu_layer_grads grads = new_layer_grads(&config, &batch);
    grads.dy = grads.dx = dy;
    grads.accumulate_dx = true;
    assert_ok(swiglu_layer_run(layer, &batch));
    assert_ok(swiglu_layer_backward(layer, &batch, &grads));

    assert_as_in_fixture(batch.y, fixture, X_SIZE);
    assert_as_in_fixture(grads.dx, fixture, X_SIZE);
    assert_adapters_as_in_fixture(&adapters, &grads, fixture);
    close_fixture(fixture);
    swiglu_layer_destroy(layer);
}

/* The router is PyTorch's business, so the fixture gives its choices. One expert is never chosen.
 */
TEST(experts_match_a_mixture_of_transformers) {
    enum { EXPERTS = 5, PER_TOKEN = 3, ROWS = 6, SLOTS = ROWS * PER_TOKEN, SIZE = ROWS * D };
    FILE *fixture = open_fixture("mixture");
    swiglu_layer *layers[EXPERTS];
    swiglu_adapters adapters[EXPERTS];
    swiglu_adapter_grads gate[EXPERTS], up[EXPERTS], down[EXPERTS];
    for (size_t e = 0; e < EXPERTS; e++) {
        swiglu_layer_desc desc = {0};
        read_matrix(fixture, H, D, 2, false, &desc.gate, &adapters[e].gate);
        read_matrix(fixture, H, D, 3, false, &desc.up, &adapters[e].up);
        read_matrix(fixture, D, H, 4, false, &desc.down, &adapters[e].down);
        layers[e] = create_layer(&config, &desc);
        gate[e] = new_adapter_grads(&adapters[e].gate, H, D, false);
        up[e] = new_adapter_grads(&adapters[e].up, H, D, false);
        down[e] = new_adapter_grads(&adapters[e].down, D, H, false);
    }
    swiglu_experts experts = {
        .layers = layers, .count = EXPERTS, .per_token = PER_TOKEN, .adapters = adapters};
    experts.chosen = next_bytes(fixture, SLOTS * sizeof(int32_t));
    experts.weights = next_floats(fixture, SLOTS);
    const swiglu_batch batch = {
        .tokens = ROWS, .x = next_floats(fixture, SIZE), .y = guarded_floats(SIZE)};
    const swiglu_experts_grads grads = {.dy = next_floats(fixture, SIZE),
                                        .dx = guarded_floats(SIZE),
                                        .weights = guarded_floats(SLOTS),
                                        .gate = gate,
                                        .up = up,
                                        .down = down};
    assert_ok(swiglu_experts_run(&experts, &batch));
    assert_ok(swiglu_experts_backward(&experts, &batch, &grads));

    assert_as_in_fixture(batch.y, fixture, SIZE);
    assert_as_in_fixture(grads.dx, fixture, SIZE);
    assert_as_in_fixture(grads.weights, fixture, SLOTS);
    for (size_t e = 0; e < EXPERTS; e++) {
        assert_adapters_as_in_fixture(
            &adapters[e], &(swiglu_layer_grads){.gate = gate[e], .up = up[e], .down = down[e]},
            fixture);
        swiglu_layer_destroy(layers[e]);
    }
    close_fixture(fixture);
}

static double loss_of(const swiglu_layer *layer, const swiglu_batch *batch, const float *dy) {
    double loss = 0;
    assert_ok(swiglu_layer_run(layer, batch));
    for (size_t i = 0; i < X_SIZE; i++) loss += (double)dy[i] * batch->y[i];
    return loss;
}

/* `field` is one of the batch's arrays. A central difference is off by about STEP^2 times the third
 * derivative, and by the loss's rounding over STEP. Both are near 1e-4. */
static void check_slopes(const swiglu_layer *layer, const swiglu_batch *batch, const float *dy,
                         const float **field, const float *gradient, size_t n) {
    const float step = 0x1p-8f;
    float *values = guarded_copy(*field, n * sizeof *values);
    *field = values;
    for (size_t i = 0; i < n; i++) {
        const float value = values[i];
        values[i] = value + step;
        const double above = loss_of(layer, batch, dy);
        values[i] = value - step;
        const double below = loss_of(layer, batch, dy);
        values[i] = value;
        assert_near(gradient[i], (above - below) / (2 * step), 1e-3 * (1 + fabsf(gradient[i])));
    }
}

TEST(gradients_match_finite_differences) {
    enum { RANK = 2, NARROW = RANK * D, WIDE = RANK * H };
    const swiglu_layer_desc desc = random_layer_desc(
        &(layer_case){.config = config, .style.bias = true, .normalize = true, .own_memory = true});
    const swiglu_layer *layer = create_layer(&config, &desc);
    swiglu_adapters adapters = random_adapters(&config, (ranks){RANK, RANK, RANK});
    swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS, .scale = 0.5f}, D, D);
    batch.adapters = &adapters;
    const swiglu_layer_grads g = new_layer_grads(&config, &batch);
    assert_ok(swiglu_layer_backward(layer, &batch, &g));
    check_slopes(layer, &batch, g.dy, &batch.x, g.dx, X_SIZE);
    check_slopes(layer, &batch, g.dy, &adapters.gate.a, g.gate.a, NARROW);
    check_slopes(layer, &batch, g.dy, &adapters.gate.b, g.gate.b, WIDE);
    check_slopes(layer, &batch, g.dy, &adapters.up.a, g.up.a, NARROW);
    check_slopes(layer, &batch, g.dy, &adapters.up.b, g.up.b, WIDE);
    check_slopes(layer, &batch, g.dy, &adapters.down.a, g.down.a, WIDE);
    check_slopes(layer, &batch, g.dy, &adapters.down.b, g.down.b, NARROW);
}

int main(void) {
    return RUN_TESTS(CASE(a_residual_block_matches_peft),
                     CASE(experts_match_a_mixture_of_transformers),
                     CASE(gradients_match_finite_differences));
}
