/* The linker sends the library's calls of posix_memalign and free through here. The archive test
 * checks that it has no other way to allocate. */
#include <errno.h>
#include <stdlib.h>

#include "support/cases.h"

int __real_posix_memalign(void **block, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes);
void __real_free(void *block);
void __wrap_free(void *block);

static size_t attempts, failing_attempt, live_count;
static void *live[64];

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    if (++attempts == failing_attempt || live_count == COUNT(live)) return ENOMEM;
    const int error = __real_posix_memalign(block, alignment, bytes);
    if (!error) live[live_count++] = memset(*block, 0xff, bytes);
    return error;
}

void __wrap_free(void *block) {
    for (size_t i = 0; i < live_count; i++)
        if (live[i] == block) live[i] = live[--live_count];
    __real_free(block);
}

enum { D = 64, H = 96 };

static training_step step;
static swiglu_layer_desc layer_desc;
static swiglu_linear_desc linear_desc;
static swiglu_layer *layers[2];
static swiglu_linear *linear;
static swiglu_experts experts;
static swiglu_importance importance;

#define CONFIG (&step.options.config)

static swiglu_status forward(const swiglu_batch *b) {
    return swiglu_forward(CONFIG, &step.weights, b);
}
static swiglu_status forward_bytes(const swiglu_batch *b, size_t *bytes) {
    return swiglu_forward_workspace_bytes(CONFIG, b, bytes);
}
static swiglu_status backward(const swiglu_batch *b) {
    return swiglu_backward(CONFIG, &step.weights, b, &step.grads);
}
static swiglu_status backward_bytes(const swiglu_batch *b, size_t *bytes) {
    return swiglu_backward_workspace_bytes(CONFIG, b, bytes);
}
static swiglu_status run_layer(const swiglu_batch *b) { return swiglu_layer_run(layers[0], b); }
static swiglu_status calibrate(const swiglu_batch *b) {
    return swiglu_layer_calibrate(layers[0], b, &importance);
}
static swiglu_status layer_bytes(const swiglu_batch *b, size_t *bytes) {
    return swiglu_layer_workspace_bytes(layers[0], b, bytes);
}
static swiglu_status run_linear(const swiglu_batch *b) { return swiglu_linear_run(linear, b); }
static swiglu_status linear_bytes(const swiglu_batch *b, size_t *bytes) {
    return swiglu_linear_workspace_bytes(linear, b, bytes);
}
static swiglu_status run_experts(const swiglu_batch *b) { return swiglu_experts_run(&experts, b); }
static swiglu_status experts_bytes(const swiglu_batch *b, size_t *bytes) {
    return swiglu_experts_workspace_bytes(&experts, b, bytes);
}

static swiglu_batch with_adapters(swiglu_batch batch) {
    static const float factors[H];
    static const swiglu_adapters adapters = {.up = {factors, factors, 1, 1}};
    batch.adapters = &adapters;
    return batch;
}
static swiglu_status frozen_backward(const swiglu_batch *b) {
    const swiglu_batch batch = with_adapters(*b);
    return swiglu_layer_backward(layers[0], &batch,
                                 &(swiglu_layer_grads){.dy = step.grads.dy, .dx = step.grads.dx});
}
static swiglu_status frozen_bytes(const swiglu_batch *b, size_t *bytes) {
    const swiglu_batch batch = with_adapters(*b);
    return swiglu_layer_backward_workspace_bytes(layers[0], &batch, bytes);
}

static swiglu_status experts_backward(const swiglu_batch *b) {
    return swiglu_experts_backward(
        &experts, b, &(swiglu_experts_grads){.dy = step.grads.dy, .dx = step.grads.dx});
}
static swiglu_status experts_backward_bytes(const swiglu_batch *b, size_t *bytes) {
    return swiglu_experts_backward_workspace_bytes(&experts, b, bytes);
}

typedef swiglu_status (*call)(const swiglu_batch *);

static const struct {
    const char *name;
    call run;
    swiglu_status (*workspace_bytes)(const swiglu_batch *, size_t *);
} calls[] = {{"forward", forward, forward_bytes},
             {"backward", backward, backward_bytes},
             {"layer", run_layer, layer_bytes},
             {"calibrate", calibrate, layer_bytes},
             {"linear", run_linear, linear_bytes},
             {"experts", run_experts, experts_bytes},
             {"frozen backward", frozen_backward, frozen_bytes},
             {"backward through experts", experts_backward, experts_backward_bytes}};

static void set_up(size_t variant) {
    const size_t tokens = variant & 2 ? 1 : 9;
    step = random_training_step(
        &(training_case){.config = {.d_model = D, .d_hidden = H, .gemm = gemms[variant % GEMMS]},
                         .tokens = tokens,
                         .biases = ALL_THREE,
                         .threads = variant & 4 ? POOL_OF_FOUR : ONE_THREAD});
    const layer_case c = uniform_layer(SWIGLU_Q4_0, D, H, mode_number(variant % 2));
    layer_desc = random_layer_desc(&c);
    linear_desc = random_linear_desc(&(linear_case){.d_in = D,
                                                    .d_out = D,
                                                    .type = SWIGLU_Q8_0,
                                                    .mode = mode_number(variant),
                                                    .normalize = true});
    for (size_t e = 0; e < 2; e++) layers[e] = create_layer(&c.config, &layer_desc);
    linear = create_linear(&linear_desc);
    experts = random_routing(layers, 2, 2, tokens);
    importance = (swiglu_importance){random_floats(D, 1), random_floats(H, 1)};
}

static void tear_down(void) {
    for (size_t e = 0; e < 2; e++) swiglu_layer_destroy(layers[e]);
    swiglu_linear_destroy(linear);
    assert_int_equal(live_count, 0);
    release_guarded();
}

static size_t allocations_of(call run, const swiglu_batch *batch) {
    const size_t live_before = live_count;
    attempts = 0;
    assert_ok(run(batch));
    assert_int_equal(live_count, live_before);
    return attempts;
}

static void fail_each_allocation(call run) {
    const size_t count = allocations_of(run, &step.batch), live_before = live_count;
    assert_true(count > 0);
    for (failing_attempt = count; failing_attempt > 0; failing_attempt--) {
        attempts = 0;
        assert_refused(run(&step.batch), SWIGLU_ERROR_MEMORY, "bytes");
        assert_int_equal(live_count, live_before);
    }
}

TEST(a_workspace_of_exactly_the_size_asked_avoids_all_allocation) {
    for (size_t variant = 0; variant < 8; variant++) {
        set_up(variant);
        for (size_t i = 0; i < COUNT(calls); i++) {
            describe_case("%s, variant %zu", calls[i].name, variant);
            swiglu_batch batch = step.batch;
            size_t bytes = 0;
            assert_ok(calls[i].workspace_bytes(&batch, &bytes));
            batch.workspace = guarded(bytes);
            batch.workspace_bytes = bytes;
            assert_int_equal(allocations_of(calls[i].run, &batch), 0);

            char numbers[64];
            snprintf(numbers, sizeof numbers, "workspace %zu %zu", bytes, --batch.workspace_bytes);
            assert_refused(calls[i].run(&batch), SWIGLU_ERROR_BUFFER, numbers);
        }
        tear_down();
    }
}

static swiglu_status create_and_destroy_layer(const swiglu_batch *unused) {
    (void)unused;
    swiglu_layer *created = NULL;
    const swiglu_config config = {.d_model = D, .d_hidden = H};
    const swiglu_status status = swiglu_layer_create(&config, &layer_desc, &created);
    assert_int_equal(created != NULL, status == SWIGLU_OK);
    swiglu_layer_destroy(created);
    return status;
}

static swiglu_status create_and_destroy_linear(const swiglu_batch *unused) {
    (void)unused;
    swiglu_linear *created = NULL;
    const swiglu_status status = swiglu_linear_create(&linear_desc, &created);
    assert_int_equal(created != NULL, status == SWIGLU_OK);
    swiglu_linear_destroy(created);
    return status;
}

TEST(each_allocation_fails_cleanly) {
    for (size_t variant = 0; variant < 8; variant++) {
        set_up(variant);
        for (size_t i = 0; i < COUNT(calls); i++) {
            describe_case("%s, variant %zu", calls[i].name, variant);
            fail_each_allocation(calls[i].run);
        }
        describe_case("creating, variant %zu", variant);
        fail_each_allocation(create_and_destroy_layer);
        fail_each_allocation(create_and_destroy_linear);
        tear_down();
    }
}

TEST(a_layer_in_the_callers_memory_allocates_nothing) {
    for (size_t variant = 0; variant < 4; variant++) {
        set_up(variant);
        assert_ok(swiglu_layer_bytes(&(swiglu_config){.d_model = D, .d_hidden = H}, &layer_desc,
                                     &layer_desc.memory_bytes));
        assert_ok(swiglu_linear_bytes(&linear_desc, &linear_desc.memory_bytes));
        layer_desc.memory = guarded(layer_desc.memory_bytes);
        linear_desc.memory = guarded(linear_desc.memory_bytes);
        assert_int_equal(allocations_of(create_and_destroy_layer, NULL), 0);
        assert_int_equal(allocations_of(create_and_destroy_linear, NULL), 0);
        tear_down();
    }
}

static swiglu_status normalize_both_ways(const swiglu_batch *batch) {
    const swiglu_norm_grads grads = {
        .dy = step.grads.dy, .dx = step.grads.dx, .weight = step.grads.down_bias};
    assert_ok(swiglu_rmsnorm(D, &linear_desc.norm, batch));
    return swiglu_rmsnorm_backward(D, &linear_desc.norm, batch, &grads);
}

TEST(rmsnorm_never_allocates) {
    set_up(4);
    assert_int_equal(allocations_of(normalize_both_ways, &step.batch), 0);
    tear_down();
}

static swiglu_status attend_to_x(const swiglu_batch *batch) {
    return swiglu_attend(&(swiglu_attention){.heads = 1,
                                             .key_width = D,
                                             .rows = batch->tokens,
                                             .keys.data = batch->x,
                                             .values.data = batch->x},
                         batch);
}

TEST(attention_allocates_only_without_a_workspace) {
    swiglu_batch batch = {
        .tokens = 3, .x = random_floats(3 * D, 1), .y = guarded_floats(3 * D), .threads = 1};
    assert_int_equal(allocations_of(attend_to_x, &batch), 1);
    assert_ok(swiglu_attend_workspace_bytes(&(swiglu_attention){.heads = 1, .key_width = D}, &batch,
                                            &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);
    assert_int_equal(allocations_of(attend_to_x, &batch), 0);
}

int main(void) {
    return RUN_TESTS(
        CASE(a_workspace_of_exactly_the_size_asked_avoids_all_allocation),
        CASE(each_allocation_fails_cleanly), CASE(a_layer_in_the_callers_memory_allocates_nothing),
        CASE(rmsnorm_never_allocates), CASE(attention_allocates_only_without_a_workspace));
}
