/* Rows so far apart that a 32-bit offset would wrap, in mappings that are hardly touched. */
#include <sys/mman.h>

#include "support/cases.h"

enum { ROWS = 3, WIDTH = 32 };
#define FAR (((size_t)1 << 31) + 64) /* floats; the last row is past 2^32 */
#define MAPPING_BYTES (((ROWS - 1) * FAR + WIDTH) * sizeof(float))

/* Copies dense rows into a new mapping, FAR floats apart. */
static float *spread(const void *dense, size_t bytes_per_row) {
    float *far =
        mmap(NULL, MAPPING_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_that(far != MAP_FAILED, "cannot reserve %zu bytes of address space", MAPPING_BYTES);
    for (size_t r = 0; r < ROWS; r++) {
        assert_int_equal(mprotect(far + r * (FAR - 64), 4096, PROT_READ | PROT_WRITE), 0);
        memcpy(far + r * FAR, (const char *)dense + r * bytes_per_row, bytes_per_row);
    }
    return far;
}

static float *spread_floats(const float *dense) { return spread(dense, WIDTH * sizeof(float)); }

static float *far_output(void) { return spread_floats(guarded_floats(ROWS * WIDTH)); }

static void assert_far_matches(const float *far, table expected) {
    for (size_t r = 0; r < ROWS; r++) assert_matches(far + r * FAR, 0, row_of(expected, r));
}

TEST(gating) {
    const float *dense = random_floats(ROWS * WIDTH, 3);
    const table values = table_of(dense, ROWS, WIDTH, 0);
    const swiglu_gating gating = {.tokens = ROWS,
                                  .width = WIDTH,
                                  .gate = spread_floats(dense),
                                  .up = dense,
                                  .hidden = far_output(),
                                  .gate_stride = FAR,
                                  .hidden_stride = FAR};
    assert_ok(swiglu_gate(&gpt_oss, &gating));
    assert_far_matches(gating.hidden, reference_gate(&gpt_oss, values, values));
    assert_ok(swiglu_gate_backward(
        &gpt_oss, &gating, &(swiglu_gating_grads){.dhidden = gating.gate, .dgate = gating.hidden}));
    assert_far_matches(gating.hidden, reference_dgate(&gpt_oss, values, values, values));
}

/* BLAS takes strides as `int`, so it may refuse these. */
static bool was_done(swiglu_status status, swiglu_gemm gemm) {
    assert_that(status == SWIGLU_OK ||
                    (gemm == SWIGLU_GEMM_BLAS && status == SWIGLU_ERROR_TOO_LARGE),
                "refused: %s", swiglu_last_error());
    return status == SWIGLU_OK;
}

TEST(training) {
    for (size_t g = 0; g < GEMMS; g++) {
        const swiglu_config config = {.d_model = WIDTH, .d_hidden = 20, .gemm = gemms[g]};
        const training_step step =
            random_training_step(&(training_case){.config = config, .tokens = ROWS});
        const reference_layer layer = reference_layer_of(&config, &step.weights);
        const forward_pass pass = reference_forward(&layer, table_of(step.batch.x, ROWS, WIDTH, 0));
        const backward_pass back =
            reference_backward(&layer, &pass, table_of(step.grads.dy, ROWS, WIDTH, 0));
        const swiglu_batch batch = {.tokens = ROWS,
                                    .x = spread_floats(step.batch.x),
                                    .y = far_output(),
                                    .x_stride = FAR,
                                    .y_stride = FAR};
        swiglu_grads grads = step.grads;
        grads.dy = spread_floats(grads.dy);
        grads.dx = far_output();
        if (was_done(swiglu_forward(&config, &step.weights, &batch), config.gemm))
            assert_far_matches(batch.y, pass.y);
        if (!was_done(swiglu_backward(&config, &step.weights, &batch, &grads), config.gemm))
            continue;
        assert_far_matches(grads.dx, back.dx);
        assert_matches(grads.gate, 0, back.gate.weight);
        assert_matches(grads.down, 0, back.down.weight);
    }
}

TEST(inference_with_far_tokens_and_far_weights) {
    const swiglu_type tried[] = {SWIGLU_F32, SWIGLU_F16, SWIGLU_Q4_0};
    const float *x = random_floats(ROWS * WIDTH, 1);
    const swiglu_batch batch = {
        .tokens = ROWS, .x = spread_floats(x), .y = far_output(), .x_stride = FAR, .y_stride = FAR};
    for (size_t t = 0; t < COUNT(tried); t++)
        for (size_t m = 0; m < modes_for(tried[t]); m++) {
            describe_case("%s, mode %zu", type_name(tried[t]), m);
            swiglu_linear_desc desc = random_linear_desc(&(linear_case){
                .d_in = WIDTH, .d_out = ROWS, .type = tried[t], .mode = mode_number(m)});
            const projection weight = decoded(&desc.weight, ROWS, WIDTH, mode_number(m).rounds);
            float *far = spread(desc.weight.data, row_bytes(tried[t], WIDTH));
            desc.weight.data = far;
            desc.weight.row_stride_bytes = FAR * sizeof(float);
            swiglu_linear *linear = create_linear(&desc);
            assert_ok(swiglu_linear_run(linear, &batch));
            assert_far_matches(batch.y, reference_project(&weight, table_of(x, ROWS, WIDTH, 0)));
            swiglu_linear_destroy(linear);
            munmap(far, MAPPING_BYTES);
        }
}

int main(void) {
    return RUN_TESTS(CASE(gating), CASE(training), CASE(inference_with_far_tokens_and_far_weights));
}
