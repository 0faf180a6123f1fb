/* Linked without OpenBLAS, as every test of level 3 is. */
#include "support/cases.h"

TEST(every_type_and_mode) {
    for (size_t t = 0; t < TYPES; t++)
        for (size_t m = 0; m < modes_for(types[t]); m++) {
            layer_case c = uniform_layer(types[t], 70, 150, mode_number(m));
            c.style.bias = true;
            c.batch.tokens = (t + m) % 2 ? 1 : 7;
            check_layer(&c);
        }
}

TEST(types_mix_within_a_layer) {
    const swiglu_type mixes[][3] = {
        {SWIGLU_Q4_K, SWIGLU_Q4_K, SWIGLU_Q6_K}, {SWIGLU_Q5_0, SWIGLU_Q5_0, SWIGLU_Q8_0},
        {SWIGLU_Q4_0, SWIGLU_Q4_0, SWIGLU_Q4_1}, {SWIGLU_F32, SWIGLU_Q8_0, SWIGLU_BF16},
        {SWIGLU_Q5_1, SWIGLU_F16, SWIGLU_MXFP4}, {SWIGLU_BF16, SWIGLU_F32, SWIGLU_I8_GROUPED},
        {SWIGLU_Q6_K, SWIGLU_Q5_K, SWIGLU_F16},  {SWIGLU_F16, SWIGLU_BF16, SWIGLU_BF16}};
    for (size_t i = 0; i < COUNT(mixes); i++)
        for (size_t m = 0; m < 4; m++)
            check_layer(&(layer_case){
                .config = {.d_model = whole_blocks(mixes[i][0], whole_blocks(mixes[i][1], 64)),
                           .d_hidden = whole_blocks(mixes[i][2], 83)},
                .gate = mixes[i][0],
                .up = mixes[i][1],
                .down = mixes[i][2],
                .mode = mode_number(m),
                .batch.tokens = (i + m) % 2 ? 2 : 9});
}

TEST(groups_of_any_multiple_of_32) {
    const size_t cases[][3] = {
        /* group, d_model, d_hidden */ {96, 96, 576}, {160, 320, 160}, {512, 512, 512}};
    for (size_t i = 0; i < 4 * COUNT(cases); i++) {
        const size_t *sizes = cases[i / 4];
        layer_case c = uniform_layer(SWIGLU_I8_GROUPED, sizes[1], sizes[2], mode_number(i));
        c.style = (matrix_style){.group_size = sizes[0], .padding = i % 3};
        c.batch = (batch_case){.tokens = i / 4 == 1 ? 6 : 1, .threads = i % THREADINGS};
        check_layer(&c);
    }
}

TEST(every_form_and_activation) {
    for (swiglu_form form = 0; form <= SWIGLU_GATED_UNIT; form++)
        for (size_t a = 0; a < activations_for(form); a++)
            for (size_t m = 0; m < 4; m++) {
                layer_case c =
                    uniform_layer(m < 2 ? SWIGLU_F32 : SWIGLU_Q8_0, 21, 75, mode_number(m));
                c.config.form = form;
                c.config.activation = activations[a];
                c.style.bias = a % 2;
                c.batch =
                    (batch_case){.tokens = 5, .accumulate = a % 3 == 0, .scale = (float)(a % 4)};
                check_layer(&c);
            }
}

/* The rows after a panel's last whole strip are multiplied apart, into the same sums. */
TEST(one_borrowed_int8_token_at_every_height_of_a_last_panel) {
    for (size_t rows = PANEL_ROWS + 1; rows <= (size_t)2 * PANEL_ROWS; rows++) {
        layer_case c = uniform_layer(SWIGLU_Q8_0, 64, rows, (layer_mode){.rounds = true});
        c.config.form = SWIGLU_GATED_UNIT;
        c.config.d_hidden = rows;
        c.batch.tokens = 1;
        check_layer(&c);
    }
}

TEST(shapes_across_every_tile_edge) {
    const size_t shapes[][3] = {/* tokens, d_model, d_hidden */
                                {1, 1, 1},    {2, 1, 17},     {3, 17, 1},    {4, 16, 64},
                                {6, 63, 65},  {1, 129, 1030}, {13, 257, 33}, {12, 33, 257},
                                {255, 9, 18}, {257, 18, 9},   {512, 8, 16},  {513, 17, 33}};
    for (size_t s = 0; s < COUNT(shapes); s++)
        for (size_t m = 0; m < 4; m++) {
            layer_case c = uniform_layer(m < 2 ? types[s % FLOAT_TYPES] : SWIGLU_Q4_0, shapes[s][1],
                                         shapes[s][2], mode_number(m));
            c.batch = (batch_case){.tokens = shapes[s][0],
                                   .workspace = true,
                                   .in_place = s % 2,
                                   .threads = (s + m) % THREADINGS};
            check_layer(&c);
        }
}

TEST(one_call_is_a_whole_residual_block) {
    for (size_t i = 0; i < 8; i++) {
        layer_case c = uniform_layer(i & 2 ? SWIGLU_Q8_0 : SWIGLU_BF16, 50, 90, mode_number(i));
        c.normalize = c.own_memory = true;
        c.style = (matrix_style){.bias = true, .padding = 3, .transposed = c.mode.pack};
        c.batch = (batch_case){.tokens = i & 4 ? 1 : 14,
                               .padding = 3,
                               .in_place = true,
                               .accumulate = true,
                               .scale = 0.5f,
                               .threads = POOL_OF_FOUR};
        check_layer(&c);
    }
}

/* BitNet's layer, as docs/inference.md gives it. */
TEST(a_norm_before_down_is_a_gated_unit_and_a_linear) {
    enum { D = 256, H = 512, TOKENS = 3 };
    const swiglu_type type = SWIGLU_TQ2_0;
    for (size_t m = 0; m < modes_for(type); m++) {
        layer_case c = uniform_layer(type, D, H, mode_number(m));
        c.config.form = SWIGLU_GATED_UNIT;
        c.config.activation.function = SWIGLU_RELU_SQUARED;
        const swiglu_layer_desc unit_desc = random_layer_desc(&c);
        const swiglu_linear_desc down_desc = random_linear_desc(
            &(linear_case){.d_in = H, .d_out = D, .type = type, .mode = c.mode, .normalize = true});
        swiglu_layer *unit = create_layer(&c.config, &unit_desc);
        swiglu_linear *down = create_linear(&down_desc);

        float *x = random_floats(TOKENS * D, 1), *hidden = guarded_floats(TOKENS * H),
              *y = guarded_floats(TOKENS * D);
        assert_ok(swiglu_layer_run(unit, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = hidden}));
        assert_ok(swiglu_linear_run(down, &(swiglu_batch){.tokens = TOKENS, .x = hidden, .y = y}));

        const table gated = layer_reference(&c.config, &unit_desc, table_of(x, TOKENS, D, 0)).y;
        const projection weight = decoded(&down_desc.weight, D, H, c.mode.rounds);
        assert_matches(y, 0, reference_project(&weight, reference_rmsnorm(&down_desc.norm, gated)));
        swiglu_layer_destroy(unit);
        swiglu_linear_destroy(down);
    }
}

TEST(fused_rows_are_two_views) {
    enum { D = 64, H = 96, TOKENS = 3 };
    const swiglu_config config = {.d_model = D, .d_hidden = H, .activation = gpt_oss};
    for (size_t i = 0; i < 6; i++) {
        const swiglu_layout layout = i / 2;
        const size_t step = layout == SWIGLU_INTERLEAVED ? 2 : 1, row = row_bytes(SWIGLU_MXFP4, D);
        const swiglu_matrix fused =
            random_matrix(SWIGLU_MXFP4, 2 * H, D, (matrix_style){.bias = true});
        swiglu_matrix views[2];
        for (int up = 0; up < 2; up++) {
            const size_t first = fused_row(layout, H, 0, up);
            views[up] = (swiglu_matrix){.data = (const char *)fused.data + first * row,
                                        .type = fused.type,
                                        .row_stride_bytes = step * row,
                                        .bias = fused.bias + first,
                                        .bias_stride = step};
        }
        const swiglu_layer_desc desc = {.gate = views[0],
                                        .up = views[1],
                                        .pack = i % 2,
                                        .down =
                                            random_matrix(SWIGLU_MXFP4, D, H, (matrix_style){0})};
        const swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
        swiglu_layer *layer = create_layer(&config, &desc);
        assert_ok(swiglu_layer_run(layer, &batch));
        assert_matches(batch.y, 0,
                       layer_reference(&config, &desc, table_of(batch.x, TOKENS, D, 0)).y);
        swiglu_layer_destroy(layer);
    }
}

TEST(a_borrowed_layer_reads_the_weights_at_every_run) {
    float gate = 1, up = 2, down = 1, x = 1, y = 0;
    const swiglu_layer_desc desc = {.gate.data = &gate, .up.data = &up, .down.data = &down};
    swiglu_layer *layer = create_layer(&(swiglu_config){.d_model = 1, .d_hidden = 1}, &desc);
    down = -1;
    assert_ok(swiglu_layer_run(layer, &(swiglu_batch){.tokens = 1, .x = &x, .y = &y}));
    assert_near(y, -1.4621172, 16 * ROUNDOFF);
    assert_ok(swiglu_layer_run(layer, &(swiglu_batch){.tokens = 0}));
    swiglu_layer_destroy(layer);
    swiglu_layer_destroy(NULL);
    swiglu_linear_destroy(NULL);
}

TEST(a_nan_or_infinity_neither_vanishes_nor_spreads) {
    enum { TOKENS = 8, SICK = 5 };
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    for (size_t t = 0; t < TYPES; t++)
        for (size_t m = 0; m < modes_for(types[t]); m++) {
            layer_case c = uniform_layer(types[t], 64, 32, mode_number(m));
            if (c.config.d_hidden > 32) c.down = SWIGLU_F32;
            c.config.d_hidden = 32;
            c.config.activation = activations[(t + m) % PLAIN_ACTIVATIONS];
            c.normalize = t % 3 == 0;
            const size_t d = c.config.d_model;
            const swiglu_layer_desc desc = random_layer_desc(&c);
            swiglu_layer *layer = create_layer(&c.config, &desc);
            float *x = random_floats(TOKENS * d, 1), *healthy = guarded_floats(TOKENS * d);
            float *y = guarded_floats(TOKENS * d), *sick = y + SICK * d;
            assert_ok(
                swiglu_layer_run(layer, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = healthy}));
            float *input = x + SICK * d + random_below(d);
            for (size_t p = 0; p < COUNT(poisons); p++) {
                describe_case("%s, mode %zu, %g", type_name(types[t]), m, poisons[p]);
                *input = poisons[p];
                assert_ok(
                    swiglu_layer_run(layer, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = y}));
                for (size_t i = 0; i < d; i++) assert_false(isfinite(sick[i]));
                memcpy(sick, healthy + SICK * d, d * sizeof(float));
                assert_same_bits(y, healthy, TOKENS * d);
            }
            swiglu_layer_destroy(layer);
        }
}

static size_t workspace_for(const swiglu_layer *layer, size_t tokens, int threads) {
    const swiglu_batch batch = {
        .tokens = tokens, .threads = threads, .parallel_for = backwards_for};
    size_t bytes = 0;
    assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &bytes));
    return bytes;
}

TEST(a_workspace_serves_less_work_and_stops_growing) {
    for (size_t m = 0; m < 4; m++) {
        const layer_case c = uniform_layer(SWIGLU_Q4_0, 96, 160, mode_number(m));
        const swiglu_layer_desc desc = random_layer_desc(&c);
        swiglu_layer *layer = create_layer(&c.config, &desc);
        for (size_t tokens = 1; tokens <= 512; tokens++) {
            assert_true(workspace_for(layer, tokens, 3) >= workspace_for(layer, tokens - 1, 3));
            assert_true(workspace_for(layer, tokens, 3) >= workspace_for(layer, tokens, 2));
        }
        assert_int_equal(workspace_for(layer, 1000000, 3), workspace_for(layer, 512, 3));
        swiglu_layer_destroy(layer);
    }
}

TEST(memory_and_workspace_need_no_alignment) {
    enum { D = 32, TOKENS = 7 };
    const layer_case c = uniform_layer(SWIGLU_Q8_0, D, D, (layer_mode){.pack = true});
    swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
    const table expected = layer_reference(&c.config, &desc, table_of(batch.x, TOKENS, D, 0)).y;
    guard_side(GUARD_BEFORE);
    for (size_t offset = 0; offset <= 65; offset++) {
        assert_ok(swiglu_layer_bytes(&c.config, &desc, &desc.memory_bytes));
        desc.memory = (char *)guarded(offset + desc.memory_bytes) + offset;
        swiglu_layer *layer = create_layer(&c.config, &desc);
        assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &batch.workspace_bytes));
        batch.workspace = (char *)guarded(offset + batch.workspace_bytes) + offset;
        batch.y = guarded_floats(TOKENS * D);
        assert_ok(swiglu_layer_run(layer, &batch));
        assert_matches(batch.y, 0, expected);
        swiglu_layer_destroy(layer);
    }
}

int main(void) {
    return RUN_TESTS(CASE(every_type_and_mode), CASE(types_mix_within_a_layer),
                     CASE(groups_of_any_multiple_of_32), CASE(every_form_and_activation),
                     CASE(one_borrowed_int8_token_at_every_height_of_a_last_panel),
                     CASE(shapes_across_every_tile_edge), CASE(one_call_is_a_whole_residual_block),
                     CASE(a_norm_before_down_is_a_gated_unit_and_a_linear),
                     CASE(fused_rows_are_two_views),
                     CASE(a_borrowed_layer_reads_the_weights_at_every_run),
                     CASE(a_nan_or_infinity_neither_vanishes_nor_spreads),
                     CASE(a_workspace_serves_less_work_and_stops_growing),
                     CASE(memory_and_workspace_need_no_alignment));
}
