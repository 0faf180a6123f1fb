/* The promises about batches and threads. digests.c serves the one about instruction sets. */
#include "support/cases.h"

/* Exactly one of the two is set. */
typedef struct subject {
    swiglu_layer *layer;
    swiglu_linear *linear;
    size_t d_in, d_out;
} subject;

static subject layer_subject(const layer_case *c) {
    const swiglu_layer_desc desc = random_layer_desc(c);
    return (subject){.layer = create_layer(&c->config, &desc),
                     .d_in = c->config.d_model,
                     .d_out = output_width(&c->config)};
}

static subject linear_subject(const linear_case *c) {
    const swiglu_linear_desc desc = random_linear_desc(c);
    return (subject){.linear = create_linear(&desc), .d_in = c->d_in, .d_out = c->d_out};
}

static void destroy_subject(subject s) {
    swiglu_layer_destroy(s.layer);
    swiglu_linear_destroy(s.linear);
    release_guarded();
}

static const float *run(subject s, size_t tokens, const float *x, threading how) {
    swiglu_batch batch = {
        .tokens = tokens, .x = x, .y = guarded_floats(tokens * s.d_out), .scale = 0.3f};
    USE_THREADS(batch, how);
    assert_ok(s.layer ? swiglu_layer_run(s.layer, &batch) : swiglu_linear_run(s.linear, &batch));
    return batch.y;
}

/* Runs parts of one batch, of every size up to 14, as batches of their own. */
static void check_parts(subject s, size_t tokens) {
    const float *x = random_floats(tokens * s.d_in, 1), *whole = run(s, tokens, x, ONE_THREAD);
    for (size_t size = 1; size <= 14; size++) {
        const size_t first = size % 2 ? tokens - size : random_below(tokens - size);
        assert_same_bits(run(s, size, x + first * s.d_in, size % THREADINGS),
                         whole + first * s.d_out, size * s.d_out);
    }
    destroy_subject(s);
}

TEST(a_packed_linear_ignores_batch_and_position) {
    for (size_t t = 0; t < TYPES; t++)
        for (size_t m = 1; m < modes_for(types[t]); m += 2) {
            describe_case("%s, mode %zu", type_name(types[t]), m);
            check_parts(linear_subject(&(linear_case){.d_in = whole_blocks(types[t], 290),
                                                      .d_out = 99,
                                                      .type = types[t],
                                                      .style.bias = true,
                                                      .mode = mode_number(m)}),
                        130);
        }
}

TEST(a_packed_layer_ignores_batch_and_position) {
    for (size_t a = 0; a < ACTIVATIONS; a++) {
        describe_case("activation %zu", a);
        const swiglu_type type = types[a % TYPES];
        layer_case c = uniform_layer(type, 37, 70, (layer_mode){true, is_quantised(type) && a % 2});
        c.config.form = a < PLAIN_ACTIVATIONS ? a % 3 : SWIGLU_GATED;
        c.config.activation = activations[a];
        c.normalize = c.style.bias = true;
        check_parts(layer_subject(&c), a % 4 == 1 ? 530 : 41);
    }
}

static void check_threads(subject s, size_t tokens) {
    const float *x = random_floats(tokens * s.d_in, 1), *serial = run(s, tokens, x, ONE_THREAD);
    for (threading how = THREE_THREADS; how < THREADINGS; how++)
        assert_same_bits(run(s, tokens, x, how), serial, tokens * s.d_out);
    destroy_subject(s);
}

TEST(borrowed_and_packed_layers_ignore_threads) {
    const swiglu_type tried[] = {SWIGLU_F32, SWIGLU_BF16, SWIGLU_Q4_0, SWIGLU_Q6_K};
    for (size_t t = 0; t < COUNT(tried); t++)
        for (size_t m = 0; m < modes_for(tried[t]); m++) {
            describe_case("%s, mode %zu", type_name(tried[t]), m);
            const layer_case c = uniform_layer(tried[t], 200, 500, mode_number(m));
            check_threads(layer_subject(&c), (t + m) % 2 ? 1 : 9);
        }
    assert_in_range(pool_most_tasks(shared_pool()), 2, 4);
}

TEST(packing_ignores_threads) {
    const float *x = random_floats(256, 1), *first = NULL;
    for (threading how = ONE_THREAD; how < THREADINGS; how++) {
        seed_random(2);
        const subject s = linear_subject(&(linear_case){.d_in = 256,
                                                        .d_out = 1000,
                                                        .type = SWIGLU_Q5_K,
                                                        .mode.pack = true,
                                                        .batch.threads = how});
        const float *y = run(s, 1, x, ONE_THREAD);
        if (!first) first = y;
        assert_same_bits(y, first, s.d_out);
        swiglu_linear_destroy(s.linear);
    }
}

static training_step finished_step(training_case c, threading how) {
    seed_random(3);
    c.threads = how;
    const training_step step = random_training_step(&c);
    run_forward(&step);
    run_backward(&step);
    return step;
}

TEST(built_in_gradients_ignore_threads) {
    const size_t shapes[][3] = {{1, 200, 300}, {29, 130, 200}, {530, 10, 140}};
    for (size_t s = 0; s < COUNT(shapes); s++) {
        const size_t tokens = shapes[s][0], d = shapes[s][1], h = shapes[s][2];
        const training_case c = {
            .config = {.d_model = d, .d_hidden = h, .gemm = SWIGLU_GEMM_BUILTIN},
            .tokens = tokens,
            .biases = ALL_THREE,
            .fused = s == 1,
            .saved = s != 1};
        const training_step serial = finished_step(c, ONE_THREAD);
        for (threading how = THREE_THREADS; how < THREADINGS; how++) {
            describe_case("%zu tokens, threading %d", tokens, how);
            const training_step step = finished_step(c, how);
            assert_same_bits(step.batch.y, serial.batch.y, tokens * d);
            assert_same_bits(step.grads.dx, serial.grads.dx, tokens * d);
            assert_same_bits(step.grads.gate, serial.grads.gate, h * d);
            assert_same_bits(step.grads.up, serial.grads.up, h * d);
            assert_same_bits(step.grads.down, serial.grads.down, h * d);
            assert_same_bits(step.grads.gate_bias, serial.grads.gate_bias, h);
            assert_same_bits(step.grads.up_bias, serial.grads.up_bias, h);
            assert_same_bits(step.grads.down_bias, serial.grads.down_bias, d);
        }
    }
}

int main(void) {
    return RUN_TESTS(CASE(a_packed_linear_ignores_batch_and_position),
                     CASE(a_packed_layer_ignores_batch_and_position),
                     CASE(borrowed_and_packed_layers_ignore_threads), CASE(packing_ignores_threads),
                     CASE(built_in_gradients_ignore_threads));
}
