/* A call or a task uses under 64 KB of stack. On one thread a call runs its tasks itself, and the
 * helpers' own frames count too, so this measures more than is promised. */
#include "support/cases.h"

enum { PROMISED = 64 << 10, WATCHED = 2 * PROMISED, PAINT = 0xA5 };

static uintptr_t painted;

__attribute__((noinline)) static void paint_stack(void) {
    uint8_t area[WATCHED];
    memset(area, PAINT, sizeof area);
    __asm__ volatile("" : "=r"(painted) : "0"(area) : "memory");
}

/* The stack grows down, so the deepest frame is where the paint first ends. */
static size_t stack_used(void) {
    const volatile uint8_t *area = (const uint8_t *)painted; /* NOLINT(performance-no-int-to-ptr) */
    size_t untouched = 0;
    while (untouched < WATCHED && area[untouched] == PAINT) untouched++;
    return WATCHED - untouched;
}

/* The dynamic linker needs room too, when it binds a function at its first call. */
static void check_stack(place at) {
    enum { LINKER = 4 << 10 };
    const size_t used = stack_used();
    if (used + LINKER >= PROMISED) fail_at(at, "%zu bytes of stack were used", used);
}

#define assert_small_stack(call) (paint_stack(), (void)(call), check_stack(HERE))

__attribute__((noinline)) static void use_too_much(void) {
    uint8_t area[PROMISED + 1024];
    area[0] = 0;
    __asm__ volatile("" : : "r"(area) : "memory");
}

TEST(a_large_frame_is_seen) {
    paint_stack();
    use_too_much();
    assert_in_range(stack_used(), PROMISED, PROMISED + 4096);
}

TEST(every_type_on_every_path) {
    enum { COLUMNS = 256 };
    for (size_t t = 0; t < TYPES; t++) {
        const float *x = random_floats(PATH_TOKENS * COLUMNS, 1);
        const swiglu_matrix weight = random_matrix(types[t], PATH_ROWS, COLUMNS, (matrix_style){0});
        for (size_t i = 0; i < paths_for(types[t]); i++)
            assert_small_stack(run_on_path(path_number(i), &weight, PATH_ROWS, COLUMNS, x));
        assert_small_stack(decoded(&weight, PATH_ROWS, COLUMNS, false));

        const size_t bytes = row_bytes(types[t], COLUMNS);
        const swiglu_encoding encoding = {
            .type = types[t], .rows = 1, .columns = COLUMNS, .values = x, .threads = 1};
        if (swiglu_describe_type(types[t]).encodable)
            assert_small_stack(assert_ok(swiglu_encode(&encoding, guarded(bytes), bytes)));
        release_guarded();
    }
}

TEST(layers_and_experts) {
    for (size_t t = 0; t < TYPES; t++)
        for (size_t m = 0; m < modes_for(types[t]); m++) {
            describe_case("%s, mode %zu", type_name(types[t]), m);
            layer_case c = uniform_layer(types[t], PANEL_ROWS, PANEL_ROWS, mode_number(m));
            c.normalize = true;
            c.style.transposed = c.mode.pack;
            const swiglu_layer_desc desc = random_layer_desc(&c);
            const size_t d = c.config.d_model;
            const swiglu_batch batch = random_batch(&(batch_case){.tokens = t % 2 ? 1 : 5}, d, d);
            swiglu_layer *layer = NULL;
            assert_small_stack(layer = create_layer(&c.config, &desc));
            assert_small_stack(assert_ok(swiglu_layer_run(layer, &batch)));
            const swiglu_experts experts = random_routing(&layer, 1, 1, batch.tokens);
            assert_small_stack(assert_ok(swiglu_experts_run(&experts, &batch)));
            const float *factors = random_floats(2 * (d + c.config.d_hidden), 1);
            const swiglu_adapter adapter = {factors, factors, 2, 1};
            swiglu_batch adapted = batch;
            adapted.adapters = &(swiglu_adapters){adapter, adapter, adapter};
            const swiglu_layer_grads grads = {
                .dy = batch.x, .dx = batch.y, .up.a = guarded_floats(2 * d)};
            assert_small_stack(assert_ok(swiglu_layer_run(layer, &adapted)));
            assert_small_stack(assert_ok(swiglu_layer_backward(layer, &adapted, &grads)));
            swiglu_experts tuned = experts;
            tuned.adapters = adapted.adapters;
            swiglu_batch mixed = batch;
            mixed.mixed_precision = m % 2;
            assert_small_stack(assert_ok(swiglu_experts_backward(
                &tuned, &mixed,
                &(swiglu_experts_grads){.dy = batch.x, .dx = batch.y, .up = &grads.up})));
            swiglu_layer_destroy(layer);
            release_guarded();
        }
}

TEST(attention_on_every_type) {
    enum { WIDTH = 256, ROWS = 40, TOKENS = 16 };
    for (size_t t = 0; t < TYPES; t++) {
        if (types[t] == SWIGLU_I8_GROUPED) continue;
        const swiglu_matrix cache = random_matrix(types[t], ROWS, WIDTH, (matrix_style){0});
        const swiglu_attention a = {.heads = 1,
                                    .key_width = WIDTH,
                                    .rows = ROWS,
                                    .keys = cache,
                                    .values = cache,
                                    .causal = true};
        const swiglu_batch batch =
            random_batch(&(batch_case){.tokens = t % 2 ? 1 : TOKENS}, WIDTH, WIDTH);
        assert_small_stack(assert_ok(swiglu_attend(&a, &batch)));
    }
}

TEST(training) {
    for (size_t i = 0; i < 4; i++) {
        const training_step step = random_training_step(&(training_case){
            .config = {.d_model = 70, .d_hidden = 130, .gemm = SWIGLU_GEMM_BUILTIN},
            .tokens = i % 2 ? 1 : 70,
            .biases = ALL_THREE,
            .fused = i % 2,
            .saved = i / 2});
        assert_small_stack(run_forward(&step));
        assert_small_stack(run_backward(&step));
    }
}

int main(void) {
    return RUN_TESTS(CASE(a_large_frame_is_seen), CASE(every_type_on_every_path),
                     CASE(layers_and_experts), CASE(attention_on_every_type), CASE(training));
}
