/* Several linear layers on one input. */
#include "support/cases.h"

enum { D = 256, MOST = 16 };

/* Any types and modes, with their outputs side by side in one array's rows. */
static void check_against_single_runs(size_t count, batch_case c, bool normalize) {
    describe_case("%zu layers, %zu tokens", count, c.tokens);
    const swiglu_norm norm = {.weight = random_floats(D, 1)};
    swiglu_linear *layers[MOST];
    size_t starts[MOST + 1] = {0}, strides[MOST];
    for (size_t i = 0; i < count; i++) {
        const swiglu_type type = PICK(types);
        swiglu_linear_desc desc =
            random_linear_desc(&(linear_case){.d_in = D,
                                              .d_out = 1 + random_below(100),
                                              .type = type,
                                              .style.bias = random_flag(),
                                              .mode = mode_number(random_below(modes_for(type)))});
        desc.weight.scale = (float)(i % 3);
        desc.normalize = normalize;
        if (normalize) desc.norm = norm;
        layers[i] = create_linear(&desc);
        starts[i + 1] = starts[i] + desc.d_out;
    }
    const size_t width = starts[count];
    swiglu_batch batch = random_batch(&c, D, width);
    float *singly = batch.y, *together = guarded_copy(singly, c.tokens * width * sizeof(float));
    float *y[MOST];
    for (size_t i = 0; i < count; i++) {
        y[i] = together + starts[i];
        batch.y = singly + starts[i];
        batch.y_stride = strides[i] = width;
        assert_ok(swiglu_linear_run(layers[i], &batch));
    }
    batch.y = NULL;
    batch.y_stride = 0;
    if (c.workspace) {
        assert_ok(swiglu_linears_workspace_bytes(
            &(swiglu_linears){.layers = layers, .count = count}, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_linears_run(&(swiglu_linears){layers, count, y, strides}, &batch));
    assert_same_bits(together, singly, c.tokens * width);
    for (size_t i = 0; i < count; i++) swiglu_linear_destroy(layers[i]);
    release_guarded();
}

TEST(the_call_equals_single_runs_bit_for_bit) {
    const size_t tokens[] = {1, 3, 7, 70};
    for (size_t count = 1; count <= MOST; count++)
        check_against_single_runs(count,
                                  (batch_case){.tokens = count == 3 ? 259 : tokens[count % 4],
                                               .accumulate = random_flag(),
                                               .scale = random_flag() ? 0 : -1.5f,
                                               .workspace = count % 3 != 1,
                                               .threads = count % THREADINGS},
                                  count % 3 == 0);
}

static void count_rounds(void *rounds, size_t n_tasks, swiglu_task fn, void *arg) {
    ++*(size_t *)rounds;
    backwards_for(NULL, n_tasks, fn, arg);
}

TEST(layers_that_round_alike_share_one_input_and_one_round) {
    enum { TOKENS = 8 };
    swiglu_linear *linear = create_linear(&(swiglu_linear_desc){
        D, D, random_matrix(SWIGLU_Q4_0, D, D, (matrix_style){0}), .fast = true});
    float *y[] = {guarded_floats(TOKENS * D), guarded_floats(TOKENS * D),
                  guarded_floats(TOKENS * D)};
    swiglu_linears three = {.layers = (swiglu_linear *[]){linear, linear, linear}, 3, y};
    size_t rounds = 0, for_one = 0, for_three = 0;
    const swiglu_batch batch = {.tokens = TOKENS,
                                .x = random_floats(TOKENS * D, 1),
                                .threads = 4,
                                .parallel_for = count_rounds,
                                .pool = &rounds};
    assert_ok(swiglu_linear_workspace_bytes(linear, &batch, &for_one));
    assert_ok(swiglu_linears_workspace_bytes(&three, &batch, &for_three));
    assert_int_equal(for_three, for_one);
    assert_ok(swiglu_linears_run(&three, &batch));
    assert_int_equal(rounds, 1);
    assert_same_bits(y[2], y[0], TOKENS * D);

    three.y = NULL;
    assert_ok(swiglu_linears_run(&three, &(swiglu_batch){.tokens = 0}));
    swiglu_linear_destroy(linear);
}

/* Deep and narrow, so that many tasks get the lowest panels that the kernels take. */
TEST(low_panels_change_no_bit_of_a_borrowed_layer) {
    enum { DEEP = 4096, ROWS = 88 };
    const swiglu_type kinds[] = {SWIGLU_F16, SWIGLU_BF16, SWIGLU_Q4_0, SWIGLU_Q6_K};
    for (size_t i = 0; i < 2 * COUNT(kinds); i++) {
        const swiglu_type type = kinds[i / 2];
        const swiglu_linear_desc desc = random_linear_desc(&(linear_case){
            .d_in = DEEP, .d_out = ROWS, .type = type, .mode.rounds = i % 2 && can_round(type)});
        swiglu_linear *linear = create_linear(&desc);
        for (size_t tokens = 1; tokens <= 5; tokens++) {
            describe_case("%s, rounds %zu, %zu tokens", type_name(type), i % 2, tokens);
            swiglu_batch batch = random_batch(&(batch_case){.tokens = tokens}, DEEP, ROWS);
            assert_ok(swiglu_linear_run(linear, &batch));
            const float *on_one_thread = batch.y;
            batch.y = guarded_floats(tokens * ROWS);
            USE_THREADS(batch, MANY_TASKS_IN_TURN);
            assert_ok(swiglu_linear_run(linear, &batch));
            assert_same_bits(batch.y, on_one_thread, tokens * ROWS);
        }
        swiglu_linear_destroy(linear);
        release_guarded();
    }
}

int main(void) {
    return RUN_TESTS(CASE(the_call_equals_single_runs_bit_for_bit),
                     CASE(layers_that_round_alike_share_one_input_and_one_round),
                     CASE(low_panels_change_no_bit_of_a_borrowed_layer));
}
