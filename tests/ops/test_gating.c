#include "support/cases.h"

typedef struct scalar_result {
    float hidden, dgate, dup;
} scalar_result;

static scalar_result gate_one(const swiglu_activation *activation, float g, float u) {
    scalar_result r;
    const swiglu_gating gating = {
        .tokens = 1, .width = 1, .gate = &g, .up = &u, .hidden = &r.hidden};
    const swiglu_gating_grads grads = {.dhidden = &(float){1}, .dgate = &r.dgate, .dup = &r.dup};
    assert_ok(swiglu_gate(activation, &gating));
    assert_ok(swiglu_gate_backward(activation, &gating, &grads));
    return r;
}

TEST(gate_and_up_are_not_swapped) {
    assert_near(gate_one(&activations[0], 1, 2).hidden, 1.4621172, 16 * ROUNDOFF);
}

TEST(clamps_hold_values_and_stop_gradients) {
    const scalar_result r = gate_one(&gpt_oss, 9, -9);
    assert_near(r.hidden, -41.999719, 42 * 8 * ROUNDOFF);
    assert_near(r.dgate, 0, 0);
    assert_near(r.dup, 0, 0);
    /* At the limit itself the gradient passes, as in PyTorch's clamp. */
    const scalar_result edge = gate_one(&gpt_oss, 7, -7);
    assert_near(edge.dgate, -6 * reference_slope(&gpt_oss, 7), 6 * 16 * ROUNDOFF);
    assert_near(edge.dup, reference_activation(&gpt_oss, 7), 7 * 8 * ROUNDOFF);
}

TEST(squared_relu_is_exact_where_it_can_be) {
    const swiglu_activation squared = {.function = SWIGLU_RELU_SQUARED};
    const float cases[][3] = {/* g, value, slope */ {3, 9, 6},
                              {0, 0, 0},
                              {-3, 0, 0},
                              {-INFINITY, 0, 0},
                              {0x1p64f, INFINITY, 0x1p65f},
                              {INFINITY, INFINITY, INFINITY}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const scalar_result r = gate_one(&squared, cases[i][0], -2);
        assert_near(r.hidden, -2 * cases[i][1], 0);
        assert_near(r.dgate, -2 * cases[i][2], 0);
        assert_near(r.dup, cases[i][1], 0);
    }
}

TEST(function_max_comes_after_the_function) {
    /* silu(7.003) is just below 7, and gate_max would have made it silu(7). */
    const swiglu_activation step = {.function_max = 7, .up_limit = 7};
    assert_near(gate_one(&step, 7.003f, 1).hidden, 6.9966390, 7 * 8 * ROUNDOFF);
    const float beyond[] = {7.01f, 9, INFINITY};
    for (size_t i = 0; i < COUNT(beyond); i++) {
        const scalar_result r = gate_one(&step, beyond[i], -2);
        assert_near(r.hidden, -14, 0);
        assert_near(r.dgate, 0, 0);
        assert_near(r.dup, 7, 0);
    }
    const swiglu_activation squared = {.function = SWIGLU_RELU_SQUARED, .function_max = 9};
    assert_near(gate_one(&squared, 3, 1).dgate, 6, 0);
    assert_near(gate_one(&squared, nextafterf(3, 4), 1).dgate, 0, 0);
}

TEST(function_max_is_checked) {
    swiglu_config config = {.d_model = 8, .d_hidden = 8};
    swiglu_counts counts;
    const float limits[] = {NAN, -INFINITY, 7};
    for (size_t i = 0; i < COUNT(limits); i++) {
        config.activation.function_max = limits[i];
        config.form = isfinite(limits[i]) ? SWIGLU_PLAIN : SWIGLU_GATED;
        assert_refused(swiglu_count(&config, 1, &counts), SWIGLU_ERROR_ARGUMENT, "function_max");
    }
}

TEST(no_activation_or_clamp_swallows_a_nan) {
    for (size_t a = 0; a < ACTIVATIONS; a++) {
        describe_case("activation %zu", a);
        assert_true(isnan(gate_one(&activations[a], NAN, 0.25f).hidden));
        assert_true(isnan(gate_one(&activations[a], NAN, 0.25f).dup));
        assert_true(isnan(gate_one(&activations[a], 0.25f, NAN).hidden));
        assert_true(isnan(gate_one(&activations[a], 0.25f, NAN).dgate));
    }
}

TEST(beta_reaches_both_limits) {
    assert_near(gate_one(&(swiglu_activation){.beta = FLT_MIN}, 3, 1).hidden, 1.5, 0);
    assert_near(gate_one(&(swiglu_activation){.beta = 1e30f}, 3, 1).hidden, 3, 0);
    assert_near(gate_one(&(swiglu_activation){.beta = 1e30f}, -3, 1).hidden, 0, 0);
    assert_near(gate_one(&(swiglu_activation){.beta = 1e30f}, 1e30f, 1).dgate, 1, 0);
}

TEST(backward_twice_gives_the_same) {
    float g = 1, u = 2, dhidden = 1, dgate = NAN, dup = NAN;
    const swiglu_gating gating = {.tokens = 1, .width = 1, .gate = &g, .up = &u};
    for (int pass = 0; pass < 2; pass++) {
        assert_ok(swiglu_gate_backward(&activations[0], &gating,
                                       &(swiglu_gating_grads){&dhidden, &dgate, &dup}));
        assert_near(dgate, 1.855341, 16 * ROUNDOFF);
        assert_near(dup, 0.73105858, 8 * ROUNDOFF);
    }
}

typedef struct problem {
    swiglu_gating gating;
    float *gate, *up, *dhidden;
    table hidden, dgate, dup; /* expected */
} problem;

static void add_expectations(problem *p, const swiglu_activation *activation) {
    const swiglu_gating *g = &p->gating;
    const table gate = table_of(g->gate, g->tokens, g->width, g->gate_stride);
    const table up = table_of(g->up, g->tokens, g->width, g->up_stride);
    const table dhidden = table_of(p->dhidden, g->tokens, g->width, g->hidden_stride);
    p->hidden = reference_gate(activation, gate, up);
    p->dgate = reference_dgate(activation, gate, up, dhidden);
    p->dup = reference_dup(activation, gate, up, dhidden);
}

static problem random_problem(const swiglu_activation *activation, swiglu_gating shape) {
    problem p = {.gating = shape};
    p.gating.gate = p.gate = random_rows(shape.tokens, shape.width, shape.gate_stride, 4);
    p.gating.up = p.up = random_rows(shape.tokens, shape.width, shape.up_stride, 2);
    p.gating.hidden = guarded_rows(shape.tokens, shape.width, shape.hidden_stride);
    p.dhidden = random_rows(shape.tokens, shape.width, shape.hidden_stride, 1);
    add_expectations(&p, activation);
    return p;
}

static void check_backward(const swiglu_activation *activation, const problem *p, float *dgate,
                           float *dup) {
    assert_ok(swiglu_gate_backward(activation, &p->gating,
                                   &(swiglu_gating_grads){p->dhidden, dgate, dup}));
    if (dgate) assert_matches(dgate, p->gating.gate_stride, p->dgate);
    if (dup) assert_matches(dup, p->gating.up_stride, p->dup);
}

static void check_shape(const swiglu_activation *activation, swiglu_gating shape) {
    describe_case("function %d, %zu x %zu", activation->function, shape.tokens, shape.width);
    const problem p = random_problem(activation, shape);
    assert_ok(swiglu_gate(activation, &p.gating));
    assert_matches(p.gating.hidden, shape.hidden_stride, p.hidden);
    check_backward(activation, &p, guarded_rows(shape.tokens, shape.width, shape.gate_stride),
                   guarded_rows(shape.tokens, shape.width, shape.up_stride));
    release_guarded();
}

TEST(every_activation_dense_and_strided) {
    for (size_t a = 0; a < ACTIVATIONS; a++) {
        check_shape(&activations[a], (swiglu_gating){.tokens = 3, .width = 101});
        check_shape(
            &activations[a],
            (swiglu_gating){
                .tokens = 5, .width = 37, .gate_stride = 40, .up_stride = 41, .hidden_stride = 50});
    }
}

TEST(every_tail_length_at_a_guard_page) {
    for (size_t width = 1; width <= 130; width++)
        check_shape(&activations[width % ACTIVATIONS],
                    (swiglu_gating){.tokens = 1, .width = width});
}

TEST(no_tokens_need_no_arrays) {
    const swiglu_gating empty = {.width = 8};
    assert_ok(swiglu_gate(&activations[0], &empty));
    assert_ok(swiglu_gate_backward(&activations[0], &empty, &(swiglu_gating_grads){0}));
}

static const swiglu_gating equal_strides = {
    .tokens = 3, .width = 70, .gate_stride = 73, .up_stride = 73, .hidden_stride = 73};

TEST(hidden_may_replace_either_input) {
    for (int into_up = 0; into_up < 2; into_up++) {
        problem p = random_problem(&gpt_oss, equal_strides);
        p.gating.hidden = into_up ? p.up : p.gate;
        assert_ok(swiglu_gate(&gpt_oss, &p.gating));
        assert_matches(p.gating.hidden, 73, p.hidden);
    }
}

TEST(each_gradient_is_optional_and_may_replace_any_input) {
    for (size_t i = 0; i < 4; i++)
        for (size_t j = 0; j < 4; j++) {
            describe_case("outputs %zu and %zu", i, j);
            const problem p = random_problem(&activations[6], equal_strides);
            float *const places[] = {NULL, p.gate, p.up, p.dhidden};
            if (i != j) check_backward(&activations[6], &p, places[i], places[j]);
        }
}

TEST(gate_and_up_may_be_halves_of_each_row) {
    enum { TOKENS = 4, WIDTH = 35, STRIDE = 2 * WIDTH };
    float *both = random_floats(TOKENS * STRIDE, 3), *gradients = guarded_floats(TOKENS * STRIDE);
    problem p = {.gating = {.tokens = TOKENS,
                            .width = WIDTH,
                            .gate = both,
                            .up = both + WIDTH,
                            .hidden = both,
                            .gate_stride = STRIDE,
                            .up_stride = STRIDE,
                            .hidden_stride = STRIDE},
                 .dhidden = random_rows(TOKENS, WIDTH, STRIDE, 1)};
    add_expectations(&p, &gpt_oss);
    assert_ok(swiglu_gate_backward(
        &gpt_oss, &p.gating, &(swiglu_gating_grads){p.dhidden, gradients, gradients + WIDTH}));
    assert_ok(swiglu_gate(&gpt_oss, &p.gating));
    for (size_t t = 0; t < TOKENS; t++) {
        assert_matches(both + t * STRIDE, 0, row_of(p.hidden, t));
        assert_matches(gradients + t * STRIDE, 0, row_of(p.dgate, t));
        assert_matches(gradients + t * STRIDE + WIDTH, 0, row_of(p.dup, t));
    }
}

static void check_threads(size_t tokens, size_t width, size_t stride) {
    const size_t n = floats_in_rows(tokens, width, stride);
    swiglu_gating gating = {.tokens = tokens,
                            .width = width,
                            .gate = random_floats(n, 4),
                            .up = random_floats(n, 2),
                            .gate_stride = stride,
                            .up_stride = stride,
                            .hidden_stride = stride};
    const float *serial = NULL;
    for (threading how = ONE_THREAD; how < THREADINGS; how++) {
        float *outputs = gating.hidden = guarded_floats(3 * n);
        USE_THREADS(gating, how);
        assert_ok(swiglu_gate(&activations[0], &gating));
        assert_ok(
            swiglu_gate_backward(&activations[0], &gating,
                                 &(swiglu_gating_grads){outputs, outputs + n, outputs + 2 * n}));
        if (!serial) serial = outputs;
        assert_same_bits(outputs, serial, 3 * n);
    }
    const size_t last = n - width;
    assert_matches(serial + last, 0,
                   reference_gate(&activations[0], table_of(gating.gate + last, 1, width, 0),
                                  table_of(gating.up + last, 1, width, 0)));
}

TEST(threads_do_not_change_the_bits) {
    check_threads(131, 1031, 1040);
    check_threads(1, 140001, 0);
    assert_in_range(pool_most_tasks(shared_pool()), 2, 4);
}

int main(void) {
    return RUN_TESTS(
        CASE(gate_and_up_are_not_swapped), CASE(clamps_hold_values_and_stop_gradients),
        CASE(squared_relu_is_exact_where_it_can_be), CASE(function_max_comes_after_the_function),
        CASE(function_max_is_checked), CASE(no_activation_or_clamp_swallows_a_nan),
        CASE(beta_reaches_both_limits), CASE(backward_twice_gives_the_same),
        CASE(every_activation_dense_and_strided), CASE(every_tail_length_at_a_guard_page),
        CASE(no_tokens_need_no_arrays), CASE(hidden_may_replace_either_input),
        CASE(each_gradient_is_optional_and_may_replace_any_input),
        CASE(gate_and_up_may_be_halves_of_each_row), CASE(threads_do_not_change_the_bits));
}
