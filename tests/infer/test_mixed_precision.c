/* What mixed precision turns into on each instruction set, bit for bit, and what it promises on all
 * of them. test_differential.c compares it with the reference for every kind of call. */
#include "kernels/plain_product.h"
#include "support/cases.h"

enum { MOST_FLOAT_TOKENS = 7, MOST_INT8_TOKENS = 15, MOST_TOKENS = 50 };

/* Each list rises, and ends with a 0. Both cross their limit, and the floats' has every shape of
 * AMX's blocks, with and without a ragged end. */
static const size_t float_batches[] = {1, 7, 8, 16, 19, 32, 35, MOST_TOKENS, 0};
static const size_t quantised_batches[] = {15, 16, 33, 0};

static bool goes_to_bf16(swiglu_type type, size_t tokens) {
    if (is_quantised(type)) return isa_has_amx() && tokens > MOST_INT8_TOKENS;
    return isa_multiplies_bf16() && tokens > MOST_FLOAT_TOKENS;
}

/* The workspace is full of NaNs, and ends at a guard page. */
static float *outputs(const swiglu_linear *linear, size_t d_out, const float *x, size_t tokens,
                      bool mixed_precision) {
    swiglu_batch batch = {.tokens = tokens,
                          .x = x,
                          .y = guarded_floats(tokens * d_out),
                          .threads = 1,
                          .mixed_precision = mixed_precision};
    assert_ok(swiglu_linear_workspace_bytes(linear, &batch, &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);
    assert_ok(swiglu_linear_run(linear, &batch));
    return batch.y;
}

static void check_arithmetic(swiglu_linear_desc desc) {
    const swiglu_type type = desc.weight.type;
    const size_t *batches = is_quantised(type) ? quantised_batches : float_batches;
    const float *x = random_floats(MOST_TOKENS * desc.d_in, 1);
    float *in_bf16 = guarded_floats(MOST_TOKENS * desc.d_out);
    if (goes_to_bf16(type, MOST_TOKENS))
        multiply_plainly_in_bf16(
            &desc, &(swiglu_batch){.tokens = MOST_TOKENS, .x = x, .y = in_bf16}, isa_has_amx());
    for (int pack = 0; pack < 2; pack++) {
        desc.pack = pack;
        desc.int8_activations = false;
        swiglu_linear *exact = create_linear(&desc);
        desc.int8_activations = is_quantised(type);
        swiglu_linear *usual = create_linear(&desc);
        for (size_t i = 0; batches[i]; i++) {
            const size_t tokens = batches[i];
            const bool rounds = goes_to_bf16(type, tokens);
            if (!rounds && tokens > MOST_INT8_TOKENS + 1) break;
            describe_case("%s, %zu x %zu, pack %d, %zu tokens", type_name(type), desc.d_out,
                          desc.d_in, pack, tokens);
            assert_same_bits(outputs(i == 2 ? usual : exact, desc.d_out, x, tokens, true),
                             rounds ? in_bf16 : outputs(usual, desc.d_out, x, tokens, false),
                             tokens * desc.d_out);
        }
        swiglu_linear_destroy(exact);
        swiglu_linear_destroy(usual);
    }
    release_guarded();
}

static void check_shape(swiglu_type type, size_t rows, size_t columns, bool bf16_values) {
    columns = whole_blocks(type, columns);
    check_arithmetic((swiglu_linear_desc){
        .d_in = columns,
        .d_out = rows,
        .weight = random_matrix(type, rows, columns, (matrix_style){.bf16_values = bf16_values}),
        .threads = 1});
}

/* Two strips, for a depth that passes sums from one of AMX's stretches to the next. */
TEST(every_type_gets_the_fastest_arithmetic) {
    for (size_t t = 0; t < TYPES; t++) check_shape(types[t], STRIP_ROWS + 3, 530, false);
}

/* Floats may end within a part, and may be compressed. */
TEST(floats_do_at_any_depth_and_in_any_layout) {
    static const size_t depths[] = {1, 96, 291, 576};
    for (size_t t = 0; t < FLOAT_TYPES; t++)
        for (size_t i = 0; i < 2 * COUNT(depths); i++) {
            guard_side(i % 4 < 2 ? GUARD_AFTER : GUARD_BEFORE);
            check_shape(types[t], i < 4 ? PANEL_ROWS + 1 : 2 * STRIP_ROWS + 1, depths[i / 2],
                        i % 2);
        }
}

/* Both sides lie just short of halfway to the next bf16, so every term errs fully, and in one way.
 */
TEST(the_stated_bound_holds_at_its_worst) {
    enum { DEPTH = 64, TOKENS = 16 };
    const float worst = 1 + 0x1p-8f - 0x1p-20f;
    float *values = guarded_floats(TOKENS * DEPTH);
    for (size_t i = 0; i < TOKENS * DEPTH; i++) values[i] = worst;
    swiglu_linear *linear =
        create_linear(&(swiglu_linear_desc){.d_in = DEPTH, .d_out = 1, .weight.data = values});
    const double exact = DEPTH * square(worst);
    const double error = fabs(outputs(linear, 1, values, TOKENS, true)[TOKENS - 1] - exact);
    assert_true(error <= exact / 128);
    assert_true(isa_multiplies_bf16() ? error > exact / 130 : error <= DEPTH * ROUNDOFF * exact);
    swiglu_linear_destroy(linear);
}

/* AMX reads other tokens' inputs past a ragged end. */
TEST(a_nan_spoils_only_its_own_token) {
    enum { WIDTH = 70, TOKENS = 21 };
    swiglu_linear *linear = create_linear(&(swiglu_linear_desc){
        .d_in = WIDTH,
        .d_out = WIDTH,
        .weight = random_matrix(SWIGLU_F32, WIDTH, WIDTH, (matrix_style){0})});
    float *x = random_floats(TOKENS * WIDTH, 1);
    const float *clean = outputs(linear, WIDTH, x, TOKENS, true);
    x[WIDTH - 1] = float_of(0x7FFFFFFF); /* a careless rounding would carry it into the sign */
    const float *spoilt = outputs(linear, WIDTH, x, TOKENS, true);
    for (size_t i = 0; i < WIDTH; i++) assert_true(isnan(spoilt[i]));
    assert_same_bits(spoilt + WIDTH, clean + WIDTH, (TOKENS - 1) * WIDTH);
    swiglu_linear_destroy(linear);
}

/* A short batch may take more for each token than a long one, and share less among its matrices. */
TEST(a_workspace_serves_fewer_tokens) {
    enum { WIDTH = 256, TOKENS = 17 };
    layer_case c = uniform_layer(types[TYPES - 1], WIDTH, 1, (layer_mode){.pack = true});
    c.gate = c.down = SWIGLU_F32;
    const swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_layer *layer = create_layer(&c.config, &desc);
    swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, WIDTH, WIDTH);
    batch.mixed_precision = true;
    const swiglu_experts experts = random_routing(&layer, 1, 1, TOKENS);
    size_t dense = SIZE_MAX, routed = SIZE_MAX;
    for (; batch.tokens > 0; batch.tokens--) {
        const size_t longer_dense = dense, longer_routed = routed;
        batch.workspace = NULL;
        batch.workspace_bytes = 0;
        assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &dense));
        assert_ok(swiglu_experts_workspace_bytes(&experts, &batch, &routed));
        assert_true(dense <= longer_dense && routed <= longer_routed);
        batch.workspace = guarded(batch.workspace_bytes = dense);
        assert_ok(swiglu_layer_run(layer, &batch));
        batch.workspace = guarded(batch.workspace_bytes = routed);
        assert_ok(swiglu_experts_run(&experts, &batch));
    }
    swiglu_layer_destroy(layer);
}

/* The batch is long enough to be cut by tokens, and the layer narrow enough for low panels. */
TEST(threads_change_no_bit) {
    enum { WIDTH = 40, TOKENS = 256 };
    const layer_case c = uniform_layer(SWIGLU_F32, WIDTH, 100, (layer_mode){0});
    const swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_layer *layer = create_layer(&c.config, &desc);
    const float *x = random_floats(TOKENS * WIDTH, 1), *first = NULL;
    for (threading how = ONE_THREAD; how < THREADINGS; how++) {
        swiglu_batch batch = {
            .tokens = TOKENS, .x = x, .y = guarded_floats(TOKENS * WIDTH), .mixed_precision = true};
        USE_THREADS(batch, how);
        assert_ok(swiglu_layer_run(layer, &batch));
        if (first) assert_same_bits(batch.y, first, TOKENS * WIDTH);
        first = batch.y;
    }
    swiglu_layer_destroy(layer);
}

/* With weights of zero, the adapter's share is all of the result. */
TEST(an_adapter_stays_in_f32) {
    enum { WIDTH = 48, RANK = 4, TOKENS = 20 };
    float *zeros = memset(guarded_floats(WIDTH * WIDTH), 0, WIDTH * WIDTH * sizeof(float));
    swiglu_linear *linear =
        create_linear(&(swiglu_linear_desc){.d_in = WIDTH, .d_out = WIDTH, .weight.data = zeros});
    const float *factors = random_floats(RANK * WIDTH, 1);
    const swiglu_adapters adapters = {.up = {.a = factors, .b = factors, .rank = RANK}};
    swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, WIDTH, WIDTH);
    batch.adapters = &adapters;
    assert_ok(swiglu_linear_run(linear, &batch));
    const float *exact = batch.y;
    batch.y = guarded_floats(TOKENS * WIDTH);
    batch.mixed_precision = true;
    assert_ok(swiglu_linear_run(linear, &batch));
    assert_same_bits(batch.y, exact, TOKENS * WIDTH);
    swiglu_linear_destroy(linear);
}

int main(void) {
    return RUN_TESTS(CASE(every_type_gets_the_fastest_arithmetic),
                     CASE(floats_do_at_any_depth_and_in_any_layout),
                     CASE(the_stated_bound_holds_at_its_worst),
                     CASE(a_nan_spoils_only_its_own_token), CASE(a_workspace_serves_fewer_tokens),
                     CASE(threads_change_no_bit), CASE(an_adapter_stays_in_f32));
}
