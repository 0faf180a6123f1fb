/* Bare projections, and values and team sizes at which the library changes its course. */
#include <math.h>

#include "support/cases.h"

static void check_projection(swiglu_gemm gemm, size_t tokens, size_t d_in, size_t d_out) {
    const swiglu_config config = {
        .d_model = d_in, .d_hidden = d_out, .form = SWIGLU_PROJECTION, .gemm = gemm};
    const swiglu_weights weights = {.up = random_floats(d_out * d_in, 1),
                                    .up_bias = random_floats(d_out, 1)};
    const swiglu_batch batch = {.tokens = tokens,
                                .x = random_floats(tokens * d_in, 1),
                                .y = guarded_floats(tokens * d_out),
                                .saved = guarded(4)};
    float *dy = random_floats(tokens * d_out, 1);
    const swiglu_grads grads = {.dy = dy,
                                .dx = d_in == d_out ? dy : guarded_floats(tokens * d_in),
                                .up = guarded_floats(d_out * d_in),
                                .up_bias = guarded_floats(d_out)};
    const table w = table_of(weights.up, d_out, d_in, 0);
    const table x = table_of(batch.x, tokens, d_in, 0);
    const table incoming = table_of(dy, tokens, d_out, 0);

    assert_ok(swiglu_forward(&config, &weights, &batch));
    assert_matches(batch.y, 0, sum_of(product(x, w), table_of(weights.up_bias, 1, d_out, 0)));
    assert_ok(swiglu_backward(&config, &weights, &batch, &grads));
    assert_matches(grads.dx, 0, product(incoming, transposed(w)));
    assert_matches(grads.up, 0, product(transposed(incoming), transposed(x)));
    assert_matches(grads.up_bias, 0, column_sums(incoming));
}

TEST(a_projection_is_a_product_and_a_bias) {
    for (size_t i = 0; i < GEMMS; i++) {
        check_projection(gemms[i], 1, 33, 70);
        check_projection(gemms[i], 7, 65, 65);
        check_projection(gemms[i], 515, 9, 20);
    }
}

TEST(a_projection_saves_nothing_and_has_no_activation) {
    swiglu_config config = {.d_model = 8, .d_hidden = 24, .form = SWIGLU_PROJECTION};
    swiglu_counts counts;
    assert_ok(swiglu_count(&config, 10, &counts));
    assert_int_equal(counts.parameters, 8 * 24);
    assert_int_equal(counts.activation_bytes, 0);

    config.activation.function = SWIGLU_GELU;
    assert_refused(swiglu_count(&config, 10, &counts), SWIGLU_ERROR_ARGUMENT,
                   "activation projection");
}

/* With more threads than panels, the panels are halved. */
static void check_halved_panels(swiglu_type type, layer_mode mode, size_t tokens) {
    enum { D_IN = 2048, D_OUT = 176 };
    describe_case("%s, rounds %d, %zu tokens", type_name(type), mode.rounds, tokens);
    const swiglu_linear_desc desc = random_linear_desc(
        &(linear_case){.d_in = D_IN, .d_out = D_OUT, .type = type, .mode = mode});
    swiglu_linear *linear = create_linear(&desc);
    const swiglu_batch alone =
        random_batch(&(batch_case){.tokens = tokens, .threads = ONE_THREAD}, D_IN, D_OUT);
    swiglu_batch shared = alone;
    shared.y = guarded_floats(tokens * D_OUT);
    USE_THREADS(shared, MANY_TASKS_IN_TURN);
    assert_ok(swiglu_linear_run(linear, &alone));
    assert_ok(swiglu_linear_run(linear, &shared));
    assert_same_bits(shared.y, alone.y, tokens * D_OUT);
    swiglu_linear_destroy(linear);
}

TEST(borrowed_bits_do_not_change_with_spare_threads) {
    for (size_t i = 0; i < TYPES; i++) {
        check_halved_panels(types[i], (layer_mode){0}, 1);
        check_halved_panels(types[i], (layer_mode){.rounds = can_round(types[i])},
                            is_quantised(types[i]) ? 1 : 4);
    }
}

TEST(a_tiny_scale_is_not_the_default) {
    const float three = 3;
    const float one = 1;
    float y = NAN;
    swiglu_linear *linear =
        create_linear(&(swiglu_linear_desc){.d_in = 1, .d_out = 1, .weight.data = &three});
    swiglu_batch batch = {.tokens = 1, .x = &one, .y = &y, .scale = 1e-40f};
    assert_ok(swiglu_linear_run(linear, &batch));
    assert_near(y, 0, 1e-39);
    batch.scale = NAN;
    assert_refused(swiglu_linear_run(linear, &batch), SWIGLU_ERROR_ARGUMENT, "scale nan");
    swiglu_linear_destroy(linear);
}

TEST(a_tiny_threshold_counts_exact_zeros) {
    const float up[] = {1, -1, 2, -2, 3};
    const float x = 1;
    float y;
    swiglu_monitor monitor = {.threshold = 1e-40f};
    const swiglu_config config = {
        .d_model = 1, .d_hidden = 5, .form = SWIGLU_PLAIN, .activation.function = SWIGLU_RELU};
    assert_ok(swiglu_forward(&config, &(swiglu_weights){.up = up, .down = up},
                             &(swiglu_batch){.tokens = 1, .x = &x, .y = &y, .monitor = &monitor}));
    assert_near(monitor.hidden.near_zero, 0.4, 0.4 * ROUNDOFF);
}

/* Padding has weights of 0, so an infinity that was left in it would give NaN. */
TEST(an_infinity_does_not_meet_the_padding_of_a_ragged_row) {
    enum { ROWS = 19, MOST_TOKENS = 8, LONGEST = 530 };
    const size_t depths[] = {31, 257, 513, 514, 528, LONGEST};
    float *ones = guarded_floats(ROWS * LONGEST), *x = guarded_floats(MOST_TOKENS * LONGEST);
    float *y = guarded_floats(MOST_TOKENS * ROWS);
    for (size_t i = 0; i < ROWS * LONGEST; i++) ones[i] = 1;
    for (size_t i = 0; i < MOST_TOKENS * LONGEST; i++) x[i] = INFINITY;
    for (size_t i = 0; i < 2 * COUNT(depths); i++) {
        const swiglu_config config = {.d_model = depths[i / 2],
                                      .d_hidden = ROWS,
                                      .form = SWIGLU_PROJECTION,
                                      .gemm = SWIGLU_GEMM_BUILTIN};
        const swiglu_batch batch = {.tokens = i % 2 ? MOST_TOKENS : 1, .x = x, .y = y};
        describe_case("%zu columns, %zu tokens", config.d_model, batch.tokens);
        assert_ok(swiglu_forward(&config, &(swiglu_weights){.up = ones}, &batch));
        assert_same_bits(y, x, batch.tokens * ROWS);
    }
}

int main(void) {
    return RUN_TESTS(CASE(a_projection_is_a_product_and_a_bias),
                     CASE(a_projection_saves_nothing_and_has_no_activation),
                     CASE(borrowed_bits_do_not_change_with_spare_threads),
                     CASE(an_infinity_does_not_meet_the_padding_of_a_ragged_row),
                     CASE(a_tiny_scale_is_not_the_default),
                     CASE(a_tiny_threshold_counts_exact_zeros));
}
