/* Trained weights under mixed precision: bf16 where the CPU multiplies that faster, and otherwise
 * no change. */
#include "support/cases.h"

enum { LONG_BATCH = 19 };

static float *in_bf16(const float *values, size_t n) {
    uint16_t *narrow = guarded(n * sizeof *narrow);
    float *wide = guarded_floats(n);
    swiglu_f32_to_bf16(n, values, narrow);
    swiglu_bf16_to_f32(n, narrow, wide);
    return wide;
}

static table factor_of(const float *values, size_t rows, size_t columns, bool rounds) {
    return table_of(rounds ? in_bf16(values, rows * columns) : values, rows, columns, 0);
}

/* A projection is three bare products, so the reference can round as they do. The tolerance is then
 * that of f32, and a factor that was rounded otherwise, or not at all, would show. */
static void check_products(size_t tokens, size_t d_in, size_t d_out, swiglu_gemm gemm) {
    describe_case("%zu tokens, %zu in, %zu out, gemm %d", tokens, d_in, d_out, gemm);
    const swiglu_config config = {
        .d_model = d_in, .d_hidden = d_out, .form = SWIGLU_PROJECTION, .gemm = gemm};
    const swiglu_weights weights = {.up = random_floats(d_out * d_in, 1)};
    swiglu_batch batch =
        random_batch(&(batch_case){.tokens = tokens, .mixed_precision = true}, d_in, d_out);
    const swiglu_grads grads = {.dy = random_floats(tokens * d_out, 1),
                                .dx = guarded_floats(tokens * d_in),
                                .up = random_floats(d_out * d_in, 1),
                                .accumulate = true};
    const bool rounds = isa_multiplies_bf16() && tokens >= 8 && gemm != SWIGLU_GEMM_BLAS;
    const table x = factor_of(batch.x, tokens, d_in, rounds);
    const table w = factor_of(weights.up, d_out, d_in, rounds);
    const table dy = factor_of(grads.dy, tokens, d_out, rounds);
    const table dw =
        sum_of(product(transposed(dy), transposed(x)), table_of(grads.up, d_out, d_in, 0));
    assert_ok(swiglu_backward_workspace_bytes(&config, &batch, &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);
    assert_ok(swiglu_forward(&config, &weights, &batch));
    assert_ok(swiglu_backward(&config, &weights, &batch, &grads));
    assert_matches(batch.y, 0, product(x, w));
    assert_matches(grads.dx, 0, product(dy, transposed(w)));
    assert_matches(grads.up, 0, dw);
    release_guarded();
}

TEST(both_factors_of_every_product_are_rounded) {
    static const size_t shapes[][3] = {{7, 9, 5},   {8, 1, 1},   {LONG_BATCH, 64, 70},
                                       {9, 547, 3}, {9, 3, 547}, {530, 5, 3}};
    for (size_t i = 0; i < COUNT(shapes); i++)
        check_products(shapes[i][0], shapes[i][1], shapes[i][2],
                       i % 2 ? SWIGLU_GEMM_BUILTIN : SWIGLU_GEMM_DEFAULT);
#ifdef TESTS_HAVE_BLAS
    check_products(LONG_BATCH, 9, 5, SWIGLU_GEMM_BLAS);
#endif
}

TEST(layers_match_the_reference) {
    for (size_t i = 0; i < 6; i++)
        check_training(&(training_case){
            .config = {.d_model = 21, .d_hidden = 35, .form = (swiglu_form)(i % 3)},
            .tokens = LONG_BATCH,
            .fused = i >= 3 && i % 3 != SWIGLU_PLAIN,
            .layout = SWIGLU_INTERLEAVED,
            .biases = ALL_THREE,
            .accumulate = i % 2,
            .accumulate_dx = i % 2,
            .padding = i % 3,
            .saved = i % 2,
            .workspace = true,
            .mixed_precision = true});
}

/* Where nothing is rounded, the first step is one without mixed precision. */
TEST(threads_change_no_bit) {
    enum { D = 20, H = 70, TOKENS = 70 };
    training_step first = {0};
    for (threading how = ONE_THREAD; how < THREADINGS; how++) {
        seed_random(1);
        const training_step step = random_training_step(
            &(training_case){.config = {.d_model = D, .d_hidden = H, .gemm = SWIGLU_GEMM_BUILTIN},
                             .tokens = TOKENS,
                             .saved = true,
                             .mixed_precision = how != ONE_THREAD || isa_multiplies_bf16(),
                             .threads = how});
        run_forward(&step);
        run_backward(&step);
        if (how == ONE_THREAD) first = step;
        assert_same_bits(step.batch.y, first.batch.y, TOKENS * D);
        assert_same_bits(step.grads.dx, first.grads.dx, TOKENS * D);
        assert_same_bits(step.grads.gate, first.grads.gate, H * D);
        assert_same_bits(step.grads.down, first.grads.down, H * D);
    }
}

int main(void) {
    return RUN_TESTS(CASE(both_factors_of_every_product_are_rounded),
                     CASE(layers_match_the_reference), CASE(threads_change_no_bit));
}
