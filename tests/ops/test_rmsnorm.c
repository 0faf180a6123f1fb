#include "support/cases.h"

/* x normalised with a weight of 1. */
static table unit_rows(const swiglu_norm *norm, table x) {
    float *ones = guarded_floats(x.columns);
    for (size_t c = 0; c < x.columns; c++) ones[c] = 1;
    return reference_rmsnorm(&(swiglu_norm){ones, norm->epsilon}, x);
}

/* With g = dy weight and n = x / rms: dx = (g - n mean(g n)) / rms. */
static table expected_dx(const swiglu_norm *norm, table x, table dy) {
    const table n = unit_rows(norm, x), dx = new_table(x.rows, x.columns);
    const table g = multiplied(dy, table_of(norm->weight, 1, x.columns, 0));
    for (size_t r = 0; r < x.rows; r++) {
        const size_t first = r * x.columns;
        const estimate mean =
            multiply(dot(g.at + first, n.at + first, x.columns), exactly(-1.0 / x.columns));
        const estimate inverse_rms = multiply(n.at[first], exactly(1 / x.at[first].value));
        for (size_t i = first; i < first + x.columns; i++)
            dx.at[i] = multiply(plus(g.at[i], multiply(n.at[i], mean)), inverse_rms);
    }
    return dx;
}

static void check_norm(size_t width, batch_case c, float epsilon) {
    describe_case("%zu tokens of %zu", c.tokens, width);
    const swiglu_norm norm = {.weight = random_floats(width, 2), .epsilon = epsilon};
    const bool accumulate = c.accumulate;
    c.accumulate = false;
    const swiglu_batch batch = random_batch(&c, width, width);
    const size_t stride = batch.x_stride;
    float *dy = random_rows(c.tokens, width, stride, 1);
    const swiglu_norm_grads grads = {
        .dy = dy,
        .dx = c.in_place ? dy : random_rows(c.tokens, width, stride, 1),
        .weight = accumulate ? random_floats(width, 1) : guarded_floats(width),
        .accumulate = accumulate,
        .accumulate_dx = random_flag()};
    const table x = table_of(batch.x, c.tokens, width, stride);
    const table given = table_of(dy, c.tokens, width, stride);
    table dx = expected_dx(&norm, x, given);
    table dweight = column_sums(multiplied(unit_rows(&norm, x), given));
    if (grads.accumulate_dx) dx = sum_of(dx, table_of(grads.dx, c.tokens, width, stride));
    if (accumulate) dweight = sum_of(dweight, table_of(grads.weight, 1, width, 0));

    assert_ok(swiglu_rmsnorm_backward(width, &norm, &batch, &grads));
    assert_matches(grads.dx, stride, dx);
    assert_matches(grads.weight, 0, dweight);
    assert_ok(swiglu_rmsnorm(width, &norm, &batch));
    assert_matches(batch.y, stride, reference_rmsnorm(&norm, x));
    release_guarded();
}

TEST(every_tail_length_with_every_option) {
    for (size_t width = 1; width <= 130; width++)
        check_norm(width,
                   (batch_case){.tokens = width % 5,
                                .padding = random_flag() ? 3 : 0,
                                .in_place = random_flag(),
                                .accumulate = random_flag()},
                   random_flag() ? 0 : 0.5f);
}

TEST(many_tokens_on_threads) {
    check_norm(70, (batch_case){.tokens = 1100, .in_place = true, .threads = POOL_OF_FOUR}, 0);
    check_norm(1100, (batch_case){.tokens = 70, .accumulate = true, .threads = THREE_THREADS}, 0);
}

TEST(each_gradient_is_optional) {
    enum { TOKENS = 3, WIDTH = 21, N = TOKENS * WIDTH };
    const swiglu_norm norm = {.weight = random_floats(WIDTH, 1)};
    const swiglu_batch batch = {.tokens = TOKENS, .x = random_floats(N, 1)};
    const swiglu_norm_grads both = {
        .dy = random_floats(N, 1), .dx = guarded_floats(N), .weight = guarded_floats(WIDTH)};
    const swiglu_norm_grads only_dx = {.dy = both.dy, .dx = guarded_floats(N)};
    const swiglu_norm_grads only_weight = {.dy = both.dy, .weight = guarded_floats(WIDTH)};
    assert_ok(swiglu_rmsnorm_backward(WIDTH, &norm, &batch, &both));
    assert_ok(swiglu_rmsnorm_backward(WIDTH, &norm, &batch, &only_dx));
    assert_ok(swiglu_rmsnorm_backward(WIDTH, &norm, &batch, &only_weight));
    assert_same_bits(only_dx.dx, both.dx, N);
    assert_same_bits(only_weight.weight, both.weight, WIDTH);
}

TEST(epsilon_defaults_and_can_vanish) {
    const float one = 1, small = 1e-3f, zero = 0;
    float y = 0;
    swiglu_batch batch = {.tokens = 1, .x = &small, .y = &y};
    assert_ok(swiglu_rmsnorm(1, &(swiglu_norm){.weight = &one}, &batch));
    assert_near(y, 1e-3 / sqrt(1e-6 + 1e-5), 4 * ROUNDOFF);
    assert_ok(swiglu_rmsnorm(1, &(swiglu_norm){&one, FLT_MIN}, &batch));
    assert_near(y, 1, 4 * ROUNDOFF);
    batch.x = &zero;
    assert_ok(swiglu_rmsnorm(1, &(swiglu_norm){&one, FLT_MIN}, &batch));
    assert_near(y, 0, 0);
}

/* A value's error is a share of its terms' sizes, or else it was flushed. */
static void assert_sum(float actual, double first, double second, double size) {
    assert_near(actual, first + second, 32 * ROUNDOFF * (fabs(first) + size) + 4 * FLT_MIN);
}

static void check_scaled_row(float x_size, float dy_size, float epsilon) {
    enum { W = 37 };
    describe_case("x %g, dy %g, epsilon %g", x_size, dy_size, epsilon);
    float x[W], dy[W], y[W], dx[W], dweight[W];
    const float *weight = random_floats(W, 1), *draws = random_floats(2 * W, 1);
    double squares = 0, mean = 0, mean_size = 0;
    for (size_t i = 0; i < W; i++) {
        x[i] = copysignf(0.5f + fminf(fabsf(draws[i]), 0.5f), draws[i]) * x_size;
        dy[i] = copysignf(dy_size, draws[W + i]);
        squares += square(x[i]) / W;
        mean += (double)weight[i] * dy[i] * x[i] / W;
        mean_size += fabs((double)weight[i] * dy[i] * x[i]) / W;
    }
    const double r = 1 / sqrt(squares + epsilon);
    const swiglu_norm norm = {weight, epsilon};
    const swiglu_batch batch = {.tokens = 1, .x = x, .y = y};
    assert_ok(swiglu_rmsnorm(W, &norm, &batch));
    assert_ok(swiglu_rmsnorm_backward(W, &norm, &batch,
                                      &(swiglu_norm_grads){.dy = dy, .dx = dx, .weight = dweight}));
    for (size_t i = 0; i < W; i++) {
        assert_sum(y[i], x[i] * r * weight[i], 0, 0);
        assert_sum(dweight[i], x[i] * r * dy[i], 0, 0);
        if (r * dy_size < 1e36)
            assert_sum(dx[i], r * weight[i] * dy[i], -x[i] * r * r * r * mean,
                       fabs(x[i] * r * r * r) * mean_size);
    }
}

TEST(rows_and_gradients_of_every_magnitude) {
    const float sizes[] = {1e-30f, 1e-20f, 1e-19f, 1e-12f, 1e-5f,  1,
                           1e10f,  4e17f,  1e19f,  1e30f,  FLT_MAX};
    const float epsilons[] = {1e-5f, FLT_MIN, 1e-42f, FLT_MAX};
    for (size_t x = 0; x < COUNT(sizes); x++)
        for (size_t dy = 0; dy + 1 < COUNT(sizes); dy++) {
            /* With the largest epsilon, the smallest x / RMS would be subnormal. */
            for (size_t e = 0; e < COUNT(epsilons) - (sizes[x] < 1); e++)
                check_scaled_row(sizes[x], sizes[dy], epsilons[e]);
            release_guarded();
        }
}

TEST(an_inference_layer_gives_a_huge_row_the_same_output) {
    enum { D = 320 };
    const swiglu_linear_desc desc = random_linear_desc(
        &(linear_case){.d_in = D, .d_out = 5, .type = SWIGLU_F32, .normalize = true});
    swiglu_linear *linear = create_linear(&desc);
    float x[2][D], y[2][5];
    for (size_t i = 0; i < D; i++) { /* whose RMS is a power of two, so that nothing rounds */
        x[0][i] = random_flag() ? 0x1p20f : -0x1p20f;
        x[1][i] = x[0][i] * 0x1p107f;
    }
    assert_ok(swiglu_linear_run(linear, &(swiglu_batch){.tokens = 2, .x = x[0], .y = y[0]}));
    assert_same_bits(y[1], y[0], 5);
    swiglu_linear_destroy(linear);
}

/* Equal terms all round the same way, which is the worst case. */
TEST(the_weights_gradient_does_not_drift_over_a_long_batch) {
    enum { TOKENS = 200000 };
    const float weight = 1;
    float *x = guarded_floats(TOKENS), *dy = guarded_floats(TOKENS), sum = 0;
    for (size_t i = 0; i < TOKENS; i++) {
        x[i] = 1024;
        dy[i] = 0.1f;
    }
    assert_ok(swiglu_rmsnorm_backward(1, &(swiglu_norm){.weight = &weight},
                                      &(swiglu_batch){.tokens = TOKENS, .x = x},
                                      &(swiglu_norm_grads){.dy = dy, .weight = &sum}));
    assert_near(sum / (TOKENS * (double)0.1f), 1, 10 * ROUNDOFF); /* 16 terms in f32, and the end */
}

int main(void) {
    return RUN_TESTS(CASE(every_tail_length_with_every_option), CASE(many_tokens_on_threads),
                     CASE(each_gradient_is_optional), CASE(epsilon_defaults_and_can_vanish),
                     CASE(rows_and_gradients_of_every_magnitude),
                     CASE(an_inference_layer_gives_a_huge_row_the_same_output),
                     CASE(the_weights_gradient_does_not_drift_over_a_long_batch));
}
