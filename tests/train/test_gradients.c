/* Two checks of backward that share no formula with it or with the reference. */
#include "support/cases.h"

enum { TOKENS = 3, D = 5, H = 7, TENSORS = 7 };

/* x, gate, up, down and the three biases. */
static const size_t sizes[TENSORS] = {TOKENS * D, H *D, H *D, D *H, H, H, D};

/* An output is about 25 roundings deep, of values no larger than its tensor's largest. */
static void assert_like_pytorch(const float *actual, const float *expected, size_t n) {
    float largest = 0;
    for (size_t i = 0; i < n; i++) largest = fmaxf(largest, fabsf(expected[i]));
    for (size_t i = 0; actual && i < n; i++)
        assert_near(actual[i], expected[i], 25 * ROUNDOFF * largest);
}

static void check_recorded_layer(FILE *fixture, swiglu_config config) {
    const bool has_gate = config.form != SWIGLU_PLAIN, has_down = config.form != SWIGLU_GATED_UNIT;
    const bool used[TENSORS] = {true, has_gate, true, has_down, has_gate, true, has_down};
    const size_t outputs = TOKENS * output_width(&config);
    float *in[TENSORS], *out[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        float *values = next_floats(fixture, sizes[i]);
        in[i] = used[i] ? values : NULL;
        out[i] = used[i] ? guarded_floats(sizes[i]) : NULL;
    }
    const swiglu_weights weights = {in[1], in[2], in[3], in[4], in[5], in[6]};
    const swiglu_batch batch = {.tokens = TOKENS, .x = in[0], .y = guarded_floats(outputs)};
    const swiglu_grads grads = {.dy = next_floats(fixture, outputs),
                                .dx = out[0],
                                .gate = out[1],
                                .up = out[2],
                                .down = out[3],
                                .gate_bias = out[4],
                                .up_bias = out[5],
                                .down_bias = out[6]};
    assert_ok(swiglu_forward(&config, &weights, &batch));
    assert_ok(swiglu_backward(&config, &weights, &batch, &grads));
    assert_like_pytorch(batch.y, next_floats(fixture, outputs), outputs);
    for (size_t i = 0; i < TENSORS; i++)
        assert_like_pytorch(out[i], next_floats(fixture, sizes[i]), sizes[i]);
}

static void check_recorded_norm(FILE *fixture) {
    const swiglu_batch batch = {
        .tokens = TOKENS, .x = next_floats(fixture, TOKENS * D), .y = guarded_floats(TOKENS * D)};
    const swiglu_norm norm = {.weight = next_floats(fixture, D)};
    const swiglu_norm_grads grads = {.dy = next_floats(fixture, TOKENS * D),
                                     .dx = guarded_floats(TOKENS * D),
                                     .weight = guarded_floats(D)};
    assert_ok(swiglu_rmsnorm(D, &norm, &batch));
    assert_ok(swiglu_rmsnorm_backward(D, &norm, &batch, &grads));
    assert_like_pytorch(batch.y, next_floats(fixture, TOKENS * D), TOKENS * D);
    assert_like_pytorch(grads.dx, next_floats(fixture, TOKENS * D), TOKENS * D);
    assert_like_pytorch(grads.weight, next_floats(fixture, D), D);
}

TEST(outputs_and_gradients_match_pytorch_autograd) {
    const swiglu_config recorded[] = {
        {.activation.function = SWIGLU_SWISH},
        {.activation.function = SWIGLU_SIGMOID},
        {.activation.function = SWIGLU_GELU},
        {.activation.function = SWIGLU_GELU_TANH},
        {.activation.function = SWIGLU_RELU},
        {.activation = gpt_oss},
        {.activation = {.gate_max = 10, .up_limit = 10}},
        {.activation.function = SWIGLU_GELU, .form = SWIGLU_PLAIN},
        {.form = SWIGLU_GATED_UNIT},
    };
    for (size_t g = 0; g < GEMMS; g++) {
        FILE *fixture = open_fixture("autograd");
        for (size_t i = 0; i < COUNT(recorded); i++) {
            describe_case("layer %zu, gemm %d", i, gemms[g]);
            check_recorded_layer(
                fixture, (swiglu_config){D, H, recorded[i].form, recorded[i].activation, gemms[g]});
        }
        describe_case("rmsnorm");
        check_recorded_norm(fixture);
        close_fixture(fixture);
    }
}

/* The sum of y dy, with one input moved. */
static double loss_with(const training_step *step, float *input, float change) {
    const float original = *input;
    *input += change;
    run_forward(step);
    *input = original;
    double loss = 0;
    for (size_t i = 0; i < TOKENS * output_width(&step->options.config); i++)
        loss += (double)step->batch.y[i] * step->grads.dy[i];
    return loss;
}

static float *writable(const float **array, size_t n) {
    float *copy = *array ? guarded_copy(*array, n * sizeof(float)) : NULL;
    *array = copy;
    return copy;
}

/* The true slope lies between the one-sided differences, across a kink too, give or take the
 * rounding of a loss of a few units divided by the step. */
static void check_differences(const training_case *c) {
    const float step_size = 0x1p-9f;
    training_step step = random_training_step(c);
    swiglu_weights *w = &step.weights;
    const swiglu_grads *g = &step.grads;
    const float **inputs[TENSORS] = {&step.batch.x, &w->gate,    &w->up,       &w->down,
                                     &w->gate_bias, &w->up_bias, &w->down_bias};
    const float *gradients[TENSORS] = {g->dx,        g->gate,    g->up,       g->down,
                                       g->gate_bias, g->up_bias, g->down_bias};
    run_backward(&step);
    for (size_t t = 0; t < TENSORS; t++) {
        float *input = writable(inputs[t], sizes[t]);
        for (size_t i = 0; input && i < sizes[t]; i += 2) {
            const double middle = loss_with(&step, input + i, 0);
            const double right = (loss_with(&step, input + i, step_size) - middle) / step_size;
            const double left = (middle - loss_with(&step, input + i, -step_size)) / step_size;
            assert_near(gradients[t][i], (left + right) / 2,
                        fabs(right - left) / 2 + 32 * ROUNDOFF / step_size);
        }
    }
    release_guarded();
}

TEST(gradients_match_finite_differences) {
    for (swiglu_form form = 0; form <= SWIGLU_GATED_UNIT; form++)
        for (size_t a = 0; a < activations_for(form); a++) {
            describe_case("form %d, activation %zu", form, a);
            check_differences(
                &(training_case){.config = {D, H, form, activations[a], gemms[a % GEMMS]},
                                 .tokens = TOKENS,
                                 .biases = ALL_THREE});
        }
}

/* Equal terms all round the same way, which is the worst case. */
TEST(biases_gradients_do_not_drift_over_a_long_batch) {
    enum { LONG = 400 * 512 };
    const swiglu_config config = {.d_model = 1, .d_hidden = 1, .gemm = SWIGLU_GEMM_BUILTIN};
    const float one = 1;
    const swiglu_weights weights = {&one, &one, &one, &one, &one, &one};
    float *x = guarded_floats(LONG), *dy = guarded_floats(LONG), sums[2][3];
    for (size_t i = 0; i < LONG; i++) {
        x[i] = 0.3f;
        dy[i] = 0.1f;
    }
    for (size_t i = 0; i < 2; i++) {
        const swiglu_grads grads = {
            .dy = dy, .gate_bias = sums[i], .up_bias = sums[i] + 1, .down_bias = sums[i] + 2};
        assert_ok(swiglu_backward(&config, &weights,
                                  &(swiglu_batch){.tokens = i ? LONG : 1, .x = x}, &grads));
    }
    for (size_t i = 0; i < 3; i++) /* 16 terms are added in f32, and the end is rounded */
        assert_near(sums[1][i] / (LONG * (double)sums[0][i]), 1, 10 * ROUNDOFF);
}

TEST(a_batch_long_enough_for_carries_matches_the_reference) {
    check_training(&(training_case){.config = {.d_model = 2, .d_hidden = 3},
                                    .tokens = 9 * 512,
                                    .biases = ALL_THREE,
                                    .accumulate = true,
                                    .workspace = true});
}

int main(void) {
    return RUN_TESTS(CASE(biases_gradients_do_not_drift_over_a_long_batch),
                     CASE(a_batch_long_enough_for_carries_matches_the_reference),
                     CASE(outputs_and_gradients_match_pytorch_autograd),
                     CASE(gradients_match_finite_differences));
}
