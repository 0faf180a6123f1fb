/* Forward and backward against the reference, on each GEMM. */
#include "support/cases.h"

static void check_on_each_gemm(training_case c) {
    for (size_t g = 0; g < GEMMS; g++) {
        c.config.gemm = gemms[g];
        check_training(&c);
    }
}

static training_case small_case(void) {
    return (training_case){
        .config = {.d_model = 19, .d_hidden = 37}, .tokens = 7, .biases = ALL_THREE};
}

TEST(the_defaults_are_swiglu_on_any_gemm) {
    check_training(&(training_case){
        .config = {.d_model = 64, .d_hidden = 172}, .tokens = 5, .threads = DEFAULT_THREADS});
}

TEST(every_form_and_activation_saved_and_recomputed) {
    training_case c = small_case();
    for (c.config.form = 0; c.config.form <= SWIGLU_GATED_UNIT; c.config.form++)
        for (size_t i = 0; i < 2 * activations_for(c.config.form); i++) {
            c.config.activation = activations[i / 2];
            c.saved = i % 2;
            check_on_each_gemm(c);
        }
}

TEST(every_fused_layout) {
    training_case c = small_case();
    c.fused = true;
    for (c.layout = 0; c.layout <= SWIGLU_INTERLEAVED; c.layout++)
        for (unsigned i = 0; i < 16; i++) {
            c.config.form = i & 1 ? SWIGLU_GATED_UNIT : SWIGLU_GATED;
            c.tokens = i & 2 ? 1 : 9;
            c.saved = i & 4;
            c.accumulate = i & 8;
            check_on_each_gemm(c);
        }
}

TEST(shapes_across_every_tile_edge) {
    const size_t shapes[][3] = {
        /* tokens, d_model, d_hidden */
        {1, 1, 1},    {2, 1, 17},    {3, 17, 1},    {1, 300, 130}, {4, 16, 64},   {5, 63, 65},
        {6, 129, 31}, {13, 257, 33}, {12, 33, 257}, {7, 20, 1030}, {2, 1030, 20}, {65, 65, 129},
        {255, 9, 18}, {257, 18, 9},  {512, 8, 16},  {513, 17, 33}, {1025, 5, 7}};
    for (size_t s = 0; s < COUNT(shapes); s++)
        for (unsigned variant = 0; variant < 2; variant++)
            check_on_each_gemm(
                (training_case){.config = {.d_model = shapes[s][1], .d_hidden = shapes[s][2]},
                                .tokens = shapes[s][0],
                                .fused = variant,
                                .layout = s % 3,
                                .biases = ALL_THREE,
                                .saved = (s + variant) % 2,
                                .workspace = true,
                                .threads = (s + variant) % THREADINGS});
}

TEST(each_bias_is_optional) {
    training_case c = small_case();
    for (c.biases = 0; c.biases <= ALL_THREE; c.biases++) check_on_each_gemm(c);
}

TEST(each_gradient_is_optional) {
    training_case c = small_case();
    for (unsigned skipped = 0; skipped < 127; skipped++) {
        c.skipped_weight_grads = skipped & ALL_THREE;
        c.skipped_bias_grads = skipped >> 3 & ALL_THREE;
        c.skip_dx = skipped >> 6;
        c.saved = random_flag();
        check_on_each_gemm(c);
    }
}

TEST(weights_and_dx_accumulate_separately_and_dx_may_be_dy) {
    training_case c = small_case();
    for (unsigned i = 0; i < 16; i++) {
        c.accumulate = i & 1;
        c.accumulate_dx = i & 2;
        c.dx_is_dy = i & 4;
        c.tokens = i & 8 ? 1 : 7;
        check_on_each_gemm(c);
    }
    c.config = (swiglu_config){.d_model = 7, .d_hidden = 9};
    c.tokens = 600;
    check_on_each_gemm(c);
}

TEST(padding_is_neither_read_nor_written) {
    training_case c = small_case();
    c.padding = 3;
    for (c.config.form = 0; c.config.form <= SWIGLU_GATED_UNIT; c.config.form++)
        for (c.tokens = 1; c.tokens < 600; c.tokens *= 23) check_on_each_gemm(c);
}

TEST(no_tokens_give_zero_gradients_or_leave_them) {
    training_case c = small_case();
    c.tokens = 0;
    for (unsigned i = 0; i < 4 * GEMMS; i++) {
        c.accumulate = i & 1;
        c.fused = i & 2;
        c.config.gemm = gemms[i / 4];
        training_step step = random_training_step(&c);
        step.batch.x = step.grads.dy = step.batch.y = step.grads.dx = NULL;
        check_step(&step);
    }
}

TEST(backward_twice_gives_the_same) {
    training_case c = small_case();
    c.saved = true;
    for (size_t g = 0; g < GEMMS; g++) {
        c.config.gemm = gemms[g];
        const training_step step = random_training_step(&c);
        const size_t n = c.config.d_model * c.config.d_hidden;
        check_step(&step);
        const float *first = guarded_copy(step.grads.gate, n * sizeof(float));
        run_backward(&step);
        assert_same_bits(step.grads.gate, first, n);
    }
}

TEST(fusing_moves_bits_and_unfusing_restores_them) {
    enum { ROWS = 5 };
    for (swiglu_layout layout = 0; layout <= SWIGLU_INTERLEAVED; layout++)
        for (size_t columns = 1; columns < 40; columns += 18) {
            const size_t n = ROWS * columns, bytes = columns * sizeof(float);
            float *gate = random_floats(n, 1), *up = random_floats(n, 1e-40f);
            float *both = guarded_floats(2 * n), *halves = guarded_floats(2 * n);
            gate[1] = float_of(0x7f800001);
            assert_ok(swiglu_fuse(layout, ROWS, columns, gate, up, both));
            for (size_t r = 0; r < ROWS; r++) {
                assert_memory_equal(both + fused_row(layout, ROWS, r, false) * columns,
                                    gate + r * columns, bytes);
                assert_memory_equal(both + fused_row(layout, ROWS, r, true) * columns,
                                    up + r * columns, bytes);
            }
            assert_ok(swiglu_unfuse(layout, ROWS, columns, both, halves, halves + n));
            assert_memory_equal(halves, gate, ROWS * bytes);
            assert_memory_equal(halves + n, up, ROWS * bytes);
        }
}

/* llm.c's backward has no bias to give. Down's is never read, and the others only to recompute. */
TEST(a_gradient_of_a_bias_needs_no_bias_that_is_not_read) {
    for (size_t i = 0; i < 4; i++) {
        const bool saved = i % 2;
        const training_case c = {.config = {.d_model = 5, .d_hidden = 7},
                                 .tokens = 9,
                                 .fused = i / 2,
                                 .biases = ALL_THREE,
                                 .saved = saved};
        training_step step = random_training_step(&c);
        check_step(&step);
        const swiglu_grads with = step.grads;
        step.grads.gate_bias = guarded_floats(7);
        step.grads.up_bias = guarded_floats(7);
        step.grads.down_bias = guarded_floats(5);
        step.weights.down_bias = NULL;
        if (saved) step.weights.gate_bias = step.weights.up_bias = NULL;
        run_backward(&step);
        assert_same_bits(step.grads.gate_bias, with.gate_bias, 7);
        assert_same_bits(step.grads.up_bias, with.up_bias, 7);
        assert_same_bits(step.grads.down_bias, with.down_bias, 5);
    }
}

int main(void) {
    return RUN_TESTS(CASE(a_gradient_of_a_bias_needs_no_bias_that_is_not_read),
                     CASE(the_defaults_are_swiglu_on_any_gemm),
                     CASE(every_form_and_activation_saved_and_recomputed), CASE(every_fused_layout),
                     CASE(shapes_across_every_tile_edge), CASE(each_bias_is_optional),
                     CASE(each_gradient_is_optional),
                     CASE(weights_and_dx_accumulate_separately_and_dx_may_be_dy),
                     CASE(padding_is_neither_read_nor_written),
                     CASE(no_tokens_give_zero_gradients_or_leave_them),
                     CASE(backward_twice_gives_the_same),
                     CASE(fusing_moves_bits_and_unfusing_restores_them));
}
