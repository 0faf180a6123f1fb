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
            times(dot(g.at + first, n.at + first, x.columns), exactly(-1.0 / x.columns));
        const estimate inverse_rms = times(n.at[first], exactly(1 / x.at[first].value));
        for (size_t i = first; i < first + x.columns; i++)
            dx.at[i] = times(plus(g.at[i], times(n.at[i], mean)), inverse_rms);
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

int main(void) {
    return RUN_TESTS(CASE(every_tail_length_with_every_option), CASE(many_tokens_on_threads),
                     CASE(each_gradient_is_optional), CASE(epsilon_defaults_and_can_vanish));
}
