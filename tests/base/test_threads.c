/* Callers on several threads at once. cmocka's assertions work only on the main thread, so the
 * others count their failures. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/cases.h"
#include "support/process.h"

enum { CALLERS = 4, ROUNDS = 5 };

static atomic_int failures;

static void run_callers(void *(*body)(void *), void *arguments, size_t argument_bytes) {
    pthread_t callers[CALLERS];
    failures = 0;
    for (size_t i = 0; i < CALLERS; i++)
        assert_int_equal(
            pthread_create(&callers[i], NULL, body, (char *)arguments + i * argument_bytes), 0);
    for (size_t i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    assert_int_equal(failures, 0);
}

typedef struct layer_caller {
    const swiglu_layer *layer;
    swiglu_batch batch;
    const float *expected;
    size_t bytes;
} layer_caller;

static void *call_layer(void *argument) {
    const layer_caller *caller = argument;
    for (int round = 0; round < ROUNDS; round++)
        failures += swiglu_layer_run(caller->layer, &caller->batch) != SWIGLU_OK ||
                    memcmp(caller->batch.y, caller->expected, caller->bytes) != 0;
    return NULL;
}

TEST(many_callers_share_one_layer) {
    enum { D = 128 };
    for (size_t m = 0; m < 4; m++) {
        layer_case c = uniform_layer(SWIGLU_Q4_0, D, 320, mode_number(m));
        c.normalize = true;
        const swiglu_layer_desc desc = random_layer_desc(&c);
        swiglu_layer *layer = create_layer(&c.config, &desc);
        layer_caller callers[CALLERS];
        for (size_t i = 0; i < CALLERS; i++) {
            swiglu_batch batch =
                random_batch(&(batch_case){.tokens = 1 + 3 * i, .threads = 1 + i}, D, D);
            const size_t bytes = batch.tokens * D * sizeof(float);
            assert_ok(swiglu_layer_run(layer, &batch));
            callers[i] = (layer_caller){layer, batch, guarded_copy(batch.y, bytes), bytes};
        }
        run_callers(call_layer, callers, sizeof *callers);
        swiglu_layer_destroy(layer);
    }
}

typedef struct trainer {
    training_step step;
    bool backward;
    const float *expected;
} trainer;

static const float *train(const trainer *t) {
    const training_step *s = &t->step;
    failures +=
        SWIGLU_OK != (t->backward
                          ? swiglu_backward(&s->options.config, &s->weights, &s->batch, &s->grads)
                          : swiglu_forward(&s->options.config, &s->weights, &s->batch));
    return t->backward ? s->grads.dx : s->batch.y;
}

/* OpenBLAS may split a product differently when it is busy, which moves the last bits. */
static void *keep_training(void *argument) {
    const trainer *t = argument;
    const size_t n = t->step.options.tokens * t->step.options.config.d_model;
    for (int round = 0; round < ROUNDS; round++) {
        const float *result = train(t);
        for (size_t i = 0; i < n; i++)
            if (!(fabsf(result[i] - t->expected[i]) <= 1024 * ROUNDOFF)) failures++;
    }
    return NULL;
}

/* Large enough for OpenBLAS to use its threads, where products with different transposes running
 * at once are reported to go wrong. */
TEST(forward_and_backward_run_at_once) {
    enum { TOKENS = 48, D = 96, H = 128 };
    for (size_t g = 0; g < GEMMS; g++) {
        describe_case("gemm %d", gemms[g]);
        trainer trainers[CALLERS];
        for (size_t i = 0; i < CALLERS; i++) {
            const training_case c = {.config = {.d_model = D, .d_hidden = H, .gemm = gemms[g]},
                                     .tokens = TOKENS,
                                     .threads = DEFAULT_THREADS};
            trainers[i] = (trainer){.step = random_training_step(&c), .backward = i % 2};
            trainers[i].expected = guarded_copy(train(&trainers[i]), TOKENS * D * sizeof(float));
        }
        run_callers(keep_training, trainers, sizeof *trainers);
    }
}

static void *get_refused(void *argument) {
    const size_t columns = *(const size_t *)argument;
    char number[32];
    size_t bytes = 0;
    snprintf(number, sizeof number, "%zu", columns);
    failures += swiglu_last_error()[0] != '\0';
    for (int round = 0; round < 1000; round++)
        failures += swiglu_row_bytes(SWIGLU_Q8_0, columns, &bytes) == SWIGLU_OK ||
                    !strstr(swiglu_last_error(), number);
    return NULL;
}

TEST(each_thread_has_its_own_message) {
    size_t columns[CALLERS] = {1111, 2222, 3333, 4444}, bytes = 0;
    assert_refused(swiglu_row_bytes(SWIGLU_Q8_0, 5555, &bytes), SWIGLU_ERROR_ARGUMENT, "5555");
    run_callers(get_refused, columns, sizeof *columns);
    assert_non_null(strstr(swiglu_last_error(), "5555"));
}

static void count_tasks(void *most, size_t n_tasks, swiglu_task fn, void *arg) {
    if (n_tasks > *(size_t *)most) *(size_t *)most = n_tasks;
    backwards_for(NULL, n_tasks, fn, arg);
}

TEST(work_is_split_for_dozens_of_threads_but_no_more_than_asked) {
    const swiglu_linear_desc desc = random_linear_desc(
        &(linear_case){.d_in = 512, .d_out = 4096, .type = SWIGLU_Q4_0, .mode = {true, true}});
    swiglu_linear *linear = create_linear(&desc);
    swiglu_batch batch = random_batch(&(batch_case){.tokens = 4}, desc.d_in, desc.d_out);
    const int counts[] = {1, 2, 5, 24, SWIGLU_MAX_THREADS};
    for (size_t i = 0; i < COUNT(counts); i++) {
        size_t most = 0;
        batch.threads = counts[i];
        batch.parallel_for = count_tasks;
        batch.pool = &most;
        assert_ok(swiglu_linear_run(linear, &batch));
        if (counts[i] == 1)
            assert_int_equal(most, 0); /* it stays on the calling thread */
        else
            assert_in_range(most, counts[i] < 24 ? counts[i] : 24, counts[i]);
    }
    swiglu_linear_destroy(linear);
}

static layer_caller inherited;

static bool call_inherited_layer(void) {
    call_layer(&inherited);
    return failures == 0;
}

TEST(a_forked_child_runs_a_layer_on_one_thread) {
    if (!CAN_FORK) skip();
    const layer_case c = uniform_layer(SWIGLU_BF16, 256, 512, (layer_mode){.pack = true});
    const swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_layer *layer = create_layer(&c.config, &desc);
    const swiglu_batch batch =
        random_batch(&(batch_case){.tokens = 4, .threads = THREE_THREADS}, 256, 256);
    assert_ok(swiglu_layer_run(layer, &batch));
    inherited = (layer_caller){layer, batch, batch.y, 4 * 256 * sizeof(float)};
    inherited.batch.y = guarded(inherited.bytes);
    inherited.batch.threads = 1;
    failures = 0;
    assert_true(holds_in_a_child(call_inherited_layer));
    swiglu_layer_destroy(layer);
}

int main(void) {
    return RUN_TESTS(CASE(many_callers_share_one_layer), CASE(forward_and_backward_run_at_once),
                     CASE(each_thread_has_its_own_message),
                     CASE(work_is_split_for_dozens_of_threads_but_no_more_than_asked),
                     CASE(a_forked_child_runs_a_layer_on_one_thread));
}
