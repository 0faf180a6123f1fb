/* The caller's rounding and flushing modes neither reach the results nor get changed. */
#include <fenv.h>

#include "support/cases.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSH_BITS = 0x8040, FLAG_BITS = 0x3f };
static uint64_t get_mode(void) { return _mm_getcsr() & ~FLAG_BITS; }
static void set_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#else
enum { FLUSH_BITS = 1 << 24 };
static uint64_t get_mode(void) {
    uint64_t mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

enum { TOKENS = 5, D = 64, N = TOKENS * D, OUTPUTS = 13 };

typedef struct problem {
    const float *x; /* with subnormals, and gates that give them */
    training_step step;
    swiglu_layer_desc desc;
    swiglu_matrix blocks;
    uint16_t *halves;
} problem;

static problem awkward_problem(void) {
    float *x = random_floats(N, 4);
    for (size_t i = 0; i < D; i++) {
        x[i] *= 1e-40f;
        x[D + i] -= 95;
    }
    layer_case small = uniform_layer(SWIGLU_Q5_1, D, D, (layer_mode){true, true});
    small.normalize = true;
    return (problem){.x = x,
                     .step = random_training_step(&(training_case){
                         .config = {.d_model = D, .d_hidden = 70, .gemm = SWIGLU_GEMM_BUILTIN},
                         .tokens = TOKENS,
                         .biases = ALL_THREE}),
                     .desc = random_layer_desc(&small),
                     .blocks = random_matrix(SWIGLU_Q4_K, 1, 256, (matrix_style){0}),
                     .halves = guarded(N * sizeof(uint16_t))};
}

/* Does no arithmetic of its own. */
static void compute(problem p, threading how, float (*out)[N]) {
    const swiglu_config config = {.d_model = D, .d_hidden = D};
    swiglu_silu(N, p.x, out[0]);
    swiglu_gelu(N, p.x, out[1]);
    swiglu_gelu_tanh_backward(N, p.x, p.x, out[2]);
    swiglu_f32_to_bf16(N, p.x, p.halves);
    swiglu_bf16_to_f32(N, p.halves, out[3]);
    swiglu_f32_to_f16(N, p.x, p.halves);
    swiglu_f16_to_f32(N, p.halves, out[4]);
    assert_ok(swiglu_decode(&p.blocks, 1, 256, out[5]));
    assert_ok(swiglu_gate(
        &gpt_oss,
        &(swiglu_gating){.tokens = TOKENS, .width = D, .gate = p.x, .up = p.x, .hidden = out[6]}));

    swiglu_batch batch = {.tokens = TOKENS, .x = p.x, .y = out[7]};
    USE_THREADS(batch, how);
    assert_ok(swiglu_rmsnorm(D, &p.desc.norm, &batch));
    assert_ok(swiglu_rmsnorm_backward(D, &p.desc.norm, &batch,
                                      &(swiglu_norm_grads){.dy = p.x, .dx = out[8]}));
    batch.y = out[9];
    assert_ok(swiglu_forward(&p.step.options.config, &p.step.weights, &batch));
    assert_ok(swiglu_backward(&p.step.options.config, &p.step.weights, &batch,
                              &(swiglu_grads){.dy = p.x, .dx = out[10], .up_bias = out[11]}));
    batch.y = out[12];
    swiglu_layer *layer = create_layer(&config, &p.desc);
    assert_ok(swiglu_layer_run(layer, &batch));
    swiglu_layer_destroy(layer);
}

TEST(every_mode_gives_the_same_bits_and_is_restored) {
    const int roundings[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    const problem p = awkward_problem();
    const uint64_t usual = get_mode();
    float(*expected)[N] = guarded(OUTPUTS * sizeof *expected);
    compute(p, POOL_OF_FOUR, expected);
    for (size_t i = 0; i < 2 * COUNT(roundings); i++) {
        float(*actual)[N] = guarded(OUTPUTS * sizeof *actual);
        set_mode(i % 2 ? usual | FLUSH_BITS : usual);
        fesetround(roundings[i / 2]);
        const uint64_t before = get_mode();
        compute(p, i % THREADINGS, actual);
        const uint64_t after = get_mode();
        set_mode(usual);
        fesetround(FE_TONEAREST);
        assert_int_equal(after, before);
        for (size_t output = 0; output < OUTPUTS; output++) {
            describe_case("mode %zu, output %zu", i, output);
            assert_same_bits(actual[output], expected[output], N);
        }
    }
}

/* Subnormal operands are what is slow, so flushing them is also the test of speed. */
TEST(subnormals_count_as_zero) {
    float *gates = random_floats(N, 1), *y = guarded_floats(N), *x = random_floats(N, 1e30f);
    for (size_t i = 0; i < N; i++) gates[i] -= 95;
    swiglu_silu(N, gates, y);
    for (size_t i = 0; i < N; i++) assert_near(y[i], 0, 0);

    const float *weights = random_floats(D * D, 1e-40f);
    for (size_t i = 0; i < 4; i++) {
        swiglu_linear *linear = create_linear(
            &(swiglu_linear_desc){.d_in = D, .d_out = D, .weight.data = weights, .pack = i & 1});
        assert_ok(swiglu_linear_run(linear,
                                    &(swiglu_batch){.tokens = i & 2 ? 1 : TOKENS, .x = x, .y = y}));
        for (size_t j = 0; j < N; j++) assert_near(y[j], 0, 0);
        swiglu_linear_destroy(linear);
    }
}

int main(void) {
    return RUN_TESTS(CASE(every_mode_gives_the_same_bits_and_is_restored),
                     CASE(subnormals_count_as_zero));
}
