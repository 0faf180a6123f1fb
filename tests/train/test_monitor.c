#include "support/cases.h"

static void assert_describes(swiglu_magnitudes seen, table values, double threshold) {
    const size_t n = values.rows * values.columns;
    double sum = 0, largest = 0, error = 0, surely_near = 0, maybe_near = 0;
    for (size_t i = 0; i < n; i++) {
        const double size = fabs(values.at[i].value), slack = SIGMAS * sqrt(values.at[i].variance);
        sum += size;
        largest = fmax(largest, size);
        error = fmax(error, slack);
        surely_near += size + slack < threshold;
        maybe_near += size - slack < threshold;
    }
    assert_near(seen.mean, sum / n, error);
    assert_near(seen.max, largest, error);
    assert_near(seen.near_zero, (surely_near + maybe_near) / 2 / n,
                (maybe_near - surely_near) / 2 / n + 2 * ROUNDOFF);
    assert_int_equal(seen.non_finite, 0);
}

static void check_monitor(const training_case *c, float threshold) {
    describe_case("form %d, gemm %d, %zu tokens", c->config.form, c->config.gemm, c->tokens);
    training_step step = random_training_step(c);
    const size_t outputs = c->tokens * output_width(&c->config);
    run_forward(&step);
    const float *unwatched = guarded_copy(step.batch.y, outputs * sizeof(float));

    swiglu_monitor *monitor = step.batch.monitor = guarded(sizeof *monitor);
    monitor->threshold = threshold;
    run_forward(&step);
    assert_same_bits(step.batch.y, unwatched, outputs);
    make_read_only(monitor);
    run_backward(&step);

    const reference_layer layer = reference_layer_of(&c->config, &step.weights);
    const forward_pass pass =
        reference_forward(&layer, table_of(step.batch.x, c->tokens, c->config.d_model, 0));
    const table gate = c->config.form == SWIGLU_PLAIN
                           ? pass.hidden
                           : reference_activate(&c->config.activation, pass.gate);
    assert_near(monitor->threshold, threshold, 0);
    assert_describes(monitor->gate, gate, threshold != 0 ? threshold : 1e-3);
    assert_describes(monitor->hidden, pass.hidden, threshold != 0 ? threshold : 1e-3);
    release_guarded();
}

TEST(it_reports_what_the_reference_sees_and_changes_nothing) {
    const size_t tokens[] = {1, 9, 530};
    for (size_t i = 0; i < 9 * GEMMS; i++) {
        const swiglu_form form = i % 3;
        const swiglu_activation activation = activations[i % activations_for(form)];
        check_monitor(&(training_case){.config = {6, 37, form, activation, gemms[i / 9]},
                                       .tokens = tokens[i / 3 % 3],
                                       .fused = form != SWIGLU_PLAIN && i % 2,
                                       .layout = i / 2 % 3,
                                       .biases = ALL_THREE,
                                       .saved = i % 4 == 0,
                                       .threads = i % THREADINGS},
                      i % 2 ? 0.1f : 0);
    }
}

TEST(threads_sum_their_shares) {
    check_monitor(&(training_case){.config = {.d_model = 2, .d_hidden = 1100},
                                   .tokens = 130,
                                   .threads = POOL_OF_FOUR},
                  0);
}

TEST(non_finite_values_are_counted_apart) {
    const float gate[] = {2, -1, INFINITY, 4, NAN}, up[] = {-3, 1, 1, FLT_MAX, 1};
    swiglu_monitor monitor = {0};
    for (size_t g = 0; g < GEMMS; g++) {
        const swiglu_config config = {1, 5, SWIGLU_GATED_UNIT, {.function = SWIGLU_RELU}, gemms[g]};
        const swiglu_batch batch = {
            .tokens = 1, .x = &(float){1}, .y = guarded_floats(5), .monitor = &monitor};
        assert_ok(swiglu_forward(&config, &(swiglu_weights){.gate = gate, .up = up}, &batch));
        assert_int_equal(monitor.gate.non_finite, 2);
        assert_near(monitor.gate.mean, 2, 0);
        assert_near(monitor.gate.max, 4, 0);
        assert_near(monitor.gate.near_zero, 0.2f, 0);
        assert_int_equal(monitor.hidden.non_finite, 3);
        assert_near(monitor.hidden.mean, 3, 0);
        assert_near(monitor.hidden.max, 6, 0);
    }
}

TEST(no_tokens_report_zeros) {
    training_step step =
        random_training_step(&(training_case){.config = {.d_model = 4, .d_hidden = 8}});
    swiglu_monitor *monitor = step.batch.monitor = guarded(sizeof *monitor);
    monitor->threshold = 0;
    run_forward(&step);
    assert_true(monitor->gate.mean == 0 && monitor->hidden.max == 0);
    assert_true(monitor->hidden.near_zero == 0 && monitor->gate.non_finite == 0);
}

int main(void) {
    return RUN_TESTS(CASE(it_reports_what_the_reference_sees_and_changes_nothing),
                     CASE(threads_sum_their_shares), CASE(non_finite_values_are_counted_apart),
                     CASE(no_tokens_report_zeros));
}
