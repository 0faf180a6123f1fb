/* A matrix's scale, the `fast` switch, and layers made of packed linear layers. */
#include "support/cases.h"

enum { D = 64, H = 96, TOKENS = 5 };

static const swiglu_config config = {.d_model = D, .d_hidden = H};

static swiglu_layer_desc mixed_desc(void) {
    return random_layer_desc(&(layer_case){.config = config,
                                           .gate = SWIGLU_Q4_0,
                                           .up = SWIGLU_BF16,
                                           .down = SWIGLU_Q8_0,
                                           .style = {.bias = true, .padding = 1},
                                           .normalize = true});
}

static float *output_of(const swiglu_config *sizes, const swiglu_layer_desc *desc, const float *x) {
    swiglu_layer *layer = create_layer(sizes, desc);
    float *y = guarded_floats(TOKENS * D);
    assert_ok(swiglu_layer_run(layer, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = y}));
    swiglu_layer_destroy(layer);
    return y;
}

/* scale * (x W') + bias, in double. */
static table scaled_projection(swiglu_matrix matrix, size_t rows, table x) {
    const table bias = transposed(table_of(matrix.bias, rows, 1, matrix.bias_stride));
    const float scale = matrix.scale;
    matrix.bias = NULL;
    matrix.bias_stride = 0;
    matrix.scale = 0;
    const projection plain = decoded(&matrix, rows, x.columns, false);
    return sum_of(scaled(reference_project(&plain, x), scale), bias);
}

TEST(a_linear_scales_its_product_and_not_its_bias) {
    for (size_t i = 0; i < 2 * TYPES; i++) {
        describe_case("%s, pack %zu", type_name(types[i / 2]), i % 2);
        swiglu_linear_desc desc =
            random_linear_desc(&(linear_case){.d_in = whole_blocks(types[i / 2], D),
                                              .d_out = 70,
                                              .type = types[i / 2],
                                              .style.bias = true,
                                              .mode.pack = i % 2});
        desc.weight.scale = -0.37f;
        const swiglu_batch batch = random_batch(&(batch_case){.tokens = 1 + i % 7}, desc.d_in, 70);
        swiglu_linear *linear = create_linear(&desc);
        assert_ok(swiglu_linear_run(linear, &batch));
        const table x = table_of(batch.x, batch.tokens, desc.d_in, 0);
        assert_matches(batch.y, 0, scaled_projection(desc.weight, 70, x));
        swiglu_linear_destroy(linear);
        release_guarded();
    }
}

/* A power of two is exact, whether it multiplies the weights or their product. */
static void scale_weights(swiglu_matrix *by_field, swiglu_matrix *by_values, float scale) {
    float *values = guarded_floats(D * H);
    for (size_t i = 0; i < D * H; i++) values[i] = scale * ((const float *)by_field->data)[i];
    by_values->data = values;
    by_field->scale = scale;
}

TEST(layers_shards_and_experts_scale_each_matrix) {
    for (int pack = 0; pack < 2; pack++) {
        swiglu_layer_desc descs[2];
        descs[0] = descs[1] = random_layer_desc(
            &(layer_case){.config = config, .style.bias = true, .mode.pack = pack});
        scale_weights(&descs[0].gate, &descs[1].gate, 2);
        scale_weights(&descs[0].up, &descs[1].up, -0.25f);
        scale_weights(&descs[0].down, &descs[1].down, 8);
        const float *x = random_floats(TOKENS * D, 1);
        float *y[2][3];
        for (size_t i = 0; i < 2; i++) {
            swiglu_shard shard;
            assert_ok(swiglu_layer_shard(&config, &descs[i], 1, 2, &shard));
            y[i][0] = output_of(&config, &descs[i], x);
            y[i][1] = output_of(&shard.config, &shard.desc, x);
            y[i][2] = guarded_floats(D);
            swiglu_layer *layer = create_layer(&config, &descs[i]);
            assert_ok(swiglu_experts_run(&(swiglu_experts){.layers = &layer,
                                                           .count = 1,
                                                           .per_token = 1,
                                                           .chosen = (int32_t[]){0},
                                                           .weights = (float[]){0.3f}},
                                         &(swiglu_batch){.tokens = 1, .x = x, .y = y[i][2]}));
            swiglu_layer_destroy(layer);
        }
        for (size_t k = 0; k < 3; k++) assert_same_bits(y[0][k], y[1][k], k < 2 ? TOKENS * D : D);
    }
}

TEST(fast_sets_every_flag_that_the_types_allow) {
    const swiglu_type kinds[] = {SWIGLU_F32, SWIGLU_BF16, SWIGLU_Q4_0};
    for (size_t i = 0; i < 9; i++) {
        const swiglu_layer_desc flagged = random_layer_desc(&(layer_case){.config = config,
                                                                          .gate = kinds[i / 3],
                                                                          .up = kinds[i % 3],
                                                                          .down = kinds[i / 3],
                                                                          .style.transposed = true,
                                                                          .mode = {true, true}});
        const swiglu_layer_desc fast = {flagged.gate, flagged.up, flagged.down, .fast = true};
        const float *x = random_floats(TOKENS * D, 1);
        assert_same_bits(output_of(&config, &fast, x), output_of(&config, &flagged, x), TOKENS * D);
    }
}

/* Packs the matrix into guarded memory, which then cannot be written, and takes the view away. */
static swiglu_matrix packed_alone(swiglu_matrix matrix, size_t rows, size_t columns, bool fast) {
    swiglu_linear_desc desc = {
        .d_in = columns, .d_out = rows, .weight = matrix, .pack = !fast, .fast = fast};
    assert_ok(swiglu_linear_bytes(&desc, &desc.memory_bytes));
    desc.memory = guarded(desc.memory_bytes);
    const swiglu_linear *linear = create_linear(&desc);
    make_read_only(desc.memory);
    discard_matrix(&matrix);
    return (swiglu_matrix){.packed = linear};
}

TEST(packed_matrices_give_a_packed_layers_bits_in_its_own_arithmetic) {
    for (unsigned i = 0; i < 16; i++) {
        describe_case("case %u", i);
        swiglu_layer_desc desc = mixed_desc();
        desc.gate.scale = 1.5f;
        desc.down.scale = 0.7f;
        desc.int8_activations = desc.bf16_activations = i & 8;
        desc.pack = true;
        const float *x = random_floats(TOKENS * D, 1);
        const float *expected = output_of(&config, &desc, x);
        if (i & 1) desc.gate = packed_alone(desc.gate, H, D, random_flag());
        if (i & 2) desc.up = packed_alone(desc.up, H, D, random_flag());
        if (i & 4) desc.down = packed_alone(desc.down, D, H, random_flag());
        desc.pack = i % 8 != 7;
        assert_same_bits(output_of(&config, &desc, x), expected, TOKENS * D);
        release_guarded();
    }
}

TEST(a_packed_matrix_takes_a_bias_and_a_scale_that_it_lacks) {
    for (unsigned packs = 0; packs < 2; packs++) {
        swiglu_layer_desc desc = mixed_desc();
        desc.gate.scale = 1.5f;
        desc.pack = true;
        const float *x = random_floats(TOKENS * D, 1);
        const float *expected = output_of(&config, &desc, x);
        const swiglu_matrix whole = desc.gate;
        desc.gate = packed_alone(
            (swiglu_matrix){whole.data, whole.type, .row_stride_bytes = whole.row_stride_bytes}, H,
            D, true);
        desc.gate.bias = whole.bias;
        desc.gate.bias_stride = whole.bias_stride;
        desc.gate.scale = whole.scale;
        desc.up = packed_alone(desc.up, H, D, true);
        desc.down = packed_alone(desc.down, D, H, true);
        desc.pack = packs;
        swiglu_layer *layer = create_layer(&config, &desc);
        if (packs) make_inaccessible(whole.bias);
        float *y = guarded_floats(TOKENS * D);
        assert_ok(swiglu_layer_run(layer, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = y}));
        assert_same_bits(y, expected, TOKENS * D);
        swiglu_layer_destroy(layer);
    }
}

TEST(a_packed_matrix_may_stand_beside_borrowed_ones) {
    swiglu_layer_desc desc = mixed_desc();
    const float *x = random_floats(TOKENS * D, 1);
    const table expected = layer_reference(&config, &desc, table_of(x, TOKENS, D, 0)).y;
    desc.up = packed_alone(desc.up, H, D, true);
    assert_matches(output_of(&config, &desc, x), 0, expected);
}

TEST(a_layer_of_packed_matrices_is_small_and_needs_only_their_first_owners) {
    swiglu_layer_desc desc = mixed_desc();
    desc.fast = true;
    const float *x = random_floats(TOKENS * D, 1);
    const float *expected = output_of(&config, &desc, x);
    desc.gate = packed_alone(desc.gate, H, D, false);
    desc.up = packed_alone(desc.up, H, D, false);
    swiglu_linear_desc between = {
        .d_in = H, .d_out = D, .weight = packed_alone(desc.down, D, H, false), .fast = true};
    assert_ok(swiglu_linear_bytes(&between, &between.memory_bytes));
    between.memory = guarded(between.memory_bytes);
    desc.down = (swiglu_matrix){.packed = create_linear(&between)};

    assert_ok(swiglu_layer_bytes(&config, &desc, &desc.memory_bytes));
    const size_t norm_bytes = D * sizeof(float) + POISONED_GAP;
    assert_in_range(between.memory_bytes, 1, 1024 + POISONED_GAP);
    assert_int_equal(desc.memory_bytes, between.memory_bytes + norm_bytes);
    desc.memory = guarded(desc.memory_bytes);
    const swiglu_layer *layer = create_layer(&config, &desc);
    make_inaccessible(between.memory);
    float *y = guarded_floats(TOKENS * D);
    assert_ok(swiglu_layer_run(layer, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = y}));
    assert_same_bits(y, expected, TOKENS * D);
}

TEST(int8_with_one_scale_for_each_row_splits_at_multiples_of_32) {
    for (size_t mode = 0; mode < 4; mode++) {
        const swiglu_layer_desc desc =
            random_layer_desc(&(layer_case){.config = config,
                                            .down = SWIGLU_I8_GROUPED,
                                            .style = {.group_size = H, .padding = mode % 3},
                                            .mode = mode_number(mode)});
        const swiglu_batch batch =
            random_batch(&(batch_case){.tokens = TOKENS, .accumulate = true}, D, D);
        const table expected = expected_output(
            &batch, layer_reference(&config, &desc, table_of(batch.x, TOKENS, D, 0)).y);
        swiglu_shard shard;
        for (size_t rank = 0; rank < 2; rank++) {
            assert_ok(swiglu_layer_shard(&config, &desc, rank, 2, &shard));
            assert_int_equal(shard.config.d_hidden, rank == 0 ? 64 : 32);
            assert_int_equal(shard.desc.down.group_size, shard.config.d_hidden);
            swiglu_layer *layer = create_layer(&shard.config, &shard.desc);
            assert_ok(swiglu_layer_run(layer, &batch));
            swiglu_layer_destroy(layer);
        }
        assert_matches(batch.y, 0, expected);
        assert_refused(swiglu_layer_shard(&config, &desc, 0, 4, &shard), SWIGLU_ERROR_ARGUMENT,
                       "4 96 3 32");
    }
}

int main(void) {
    return RUN_TESTS(CASE(a_linear_scales_its_product_and_not_its_bias),
                     CASE(layers_shards_and_experts_scale_each_matrix),
                     CASE(int8_with_one_scale_for_each_row_splits_at_multiples_of_32),
                     CASE(fast_sets_every_flag_that_the_types_allow),
                     CASE(packed_matrices_give_a_packed_layers_bits_in_its_own_arithmetic),
                     CASE(a_packed_matrix_takes_a_bias_and_a_scale_that_it_lacks),
                     CASE(a_packed_matrix_may_stand_beside_borrowed_ones),
                     CASE(a_layer_of_packed_matrices_is_small_and_needs_only_their_first_owners));
}
