/* Digests of what tests/targets/digests.c leaves out and a compiler's options could change: the
 * encoders, initial values, borrowed layers and training. The first line names the instruction set.
 */
#include "support/cases.h"

enum { D = 256, H = 40, TOKENS = 9 };

static void print_bytes(const char *name, const void *bytes, size_t n) {
    unsigned long long digest = 0;
    for (size_t i = 0; i < n; i++) digest = digest * 1000003 + ((const uint8_t *)bytes)[i];
    printf("%s %llx\n", name, digest);
}

static void print_encoded(swiglu_type type, const float *values, const float *importance) {
    const size_t bytes = H * row_bytes(type, D);
    void *data = guarded(bytes);
    assert_ok(swiglu_encode(
        &(swiglu_encoding){
            .type = type, .rows = H, .columns = D, .values = values, .importance = importance},
        data, bytes));
    print_bytes(type_name(type), data, bytes);

    const swiglu_matrix weight = {.data = data, .type = type, .scale = 0.3f};
    for (size_t i = 0; i < paths_for(type); i++) {
        const path p = path_number(i);
        if (p.tokens > H) continue;
        print_bytes(p.mode.pack || is_quantised(type) ? "product" : "borrowed-floats",
                    run_on_path(p, &weight, H, D, values), p.tokens * H * sizeof(float));
    }
}

static void print_training(const swiglu_activation *activation) {
    const training_step step =
        random_training_step(&(training_case){.config = {.d_model = D,
                                                         .d_hidden = H,
                                                         .activation = *activation,
                                                         .gemm = SWIGLU_GEMM_BUILTIN},
                                              .tokens = TOKENS,
                                              .biases = ALL_THREE});
    run_forward(&step);
    run_backward(&step);
    print_bytes("y", step.batch.y, TOKENS * D * sizeof(float));
    print_bytes("dx", step.grads.dx, TOKENS * D * sizeof(float));
    print_bytes("dgate", step.grads.gate, H * D * sizeof(float));
    print_bytes("dup_bias", step.grads.up_bias, H * sizeof(float));
}

static void print_norm(const float *values) {
    const swiglu_norm norm = {.weight = values};
    const swiglu_batch batch = {.tokens = H, .x = values, .y = guarded_floats(H * D)};
    const swiglu_norm_grads grads = {
        .dy = random_floats(H * D, 1), .dx = guarded_floats(H * D), .weight = guarded_floats(D)};
    assert_ok(swiglu_rmsnorm(D, &norm, &batch));
    assert_ok(swiglu_rmsnorm_backward(D, &norm, &batch, &grads));
    print_bytes("norm", batch.y, H * D * sizeof(float));
    print_bytes("norm-dx", grads.dx, H * D * sizeof(float));
    print_bytes("norm-dweight", grads.weight, D * sizeof(float));
}

int main(void) {
    puts(swiglu_isa());
    float *values = guarded_floats(H * D), *importance = guarded_floats(D);
    assert_ok(swiglu_init_normal(H * D, values, 1, 0.7f));
    print_bytes("normal", values, H * D * sizeof(float));
    for (size_t i = 0; i < D; i++) importance[i] = fabsf(values[i]);
    for (size_t t = 0; t < TYPES; t++) {
        if (!swiglu_describe_type(types[t]).encodable) continue;
        print_encoded(types[t], values, NULL);
        if (is_quantised(types[t])) print_encoded(types[t], values, importance);
    }
    for (size_t i = 0; i < activations_for(SWIGLU_GATED); i++) print_training(&activations[i]);
    print_norm(values);
    return 0;
}
