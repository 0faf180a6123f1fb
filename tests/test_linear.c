/* One product, so the tolerances are at their tightest here. */
#include "support/cases.h"

TEST(every_type_and_mode_across_every_tile_edge) {
    const size_t shapes[][3] = {/* tokens, d_in, d_out */
                                {1, 1, 1},    {1, 545, 131}, {2, 31, 16},
                                {3, 129, 17}, {4, 257, 15},  {5, 96, 65},
                                {7, 33, 130}, {13, 290, 33}, {25, 64, 64}};
    for (size_t t = 0; t < TYPES; t++)
        for (size_t m = 0; m < modes_for(types[t]); m++)
            for (size_t s = 0; s < COUNT(shapes); s++)
                check_linear(&(linear_case){.d_in = whole_blocks(types[t], shapes[s][1]),
                                            .d_out = shapes[s][2],
                                            .type = types[t],
                                            .style = {.bias = s % 2, .padding = s % 3},
                                            .mode = mode_number(m),
                                            .batch = {.tokens = shapes[s][0], .workspace = true}});
}

TEST(long_rows) {
    for (size_t t = 0; t < TYPES; t++)
        for (size_t m = 0; m < modes_for(types[t]); m++)
            check_linear(&(linear_case){.d_in = whole_blocks(types[t], 4100),
                                        .d_out = 3,
                                        .type = types[t],
                                        .mode = mode_number(m),
                                        .batch.tokens = t % 2 ? 1 : 9});
}

TEST(every_group_size) {
    for (size_t group = 32; group <= 128; group *= 2)
        for (size_t i = 0; i < 8; i++)
            check_linear(&(linear_case){.d_in = 5 * group,
                                        .d_out = 19,
                                        .type = SWIGLU_I8_GROUPED,
                                        .style = {.group_size = group, .padding = i / 4},
                                        .mode = mode_number(i),
                                        .batch.tokens = i / 4 ? 9 : 1});
}

TEST(packing_takes_transposed_floats) {
    for (size_t i = 0; i < 2 * FLOAT_TYPES; i++)
        check_linear(&(linear_case){.d_in = 261,
                                    .d_out = 70,
                                    .type = types[i / 2],
                                    .style = {.transposed = true, .bias = true, .padding = i % 2},
                                    .mode.pack = true,
                                    .batch.tokens = 3});
}

TEST(every_combination_of_batch_options) {
    for (unsigned i = 0; i < 128; i++)
        check_linear(&(linear_case){.d_in = 96,
                                    .d_out = 96,
                                    .type = i & 2 ? SWIGLU_Q8_0 : SWIGLU_F32,
                                    .style.bias = true,
                                    .mode = mode_number(i),
                                    .normalize = i & 4,
                                    .own_memory = random_flag(),
                                    .batch = {.tokens = random_flag() ? 1 : 7,
                                              .in_place = i & 8,
                                              .accumulate = i & 16,
                                              .scale = i & 32 ? -0.75f : 0,
                                              .padding = i & 64 ? 3 : 0,
                                              .threads = i % THREADINGS}});
}

static float *run_once(const swiglu_linear_desc *desc, size_t tokens, const float *x) {
    swiglu_linear *linear = create_linear(desc);
    float *y = guarded_floats(tokens * desc->d_out);
    assert_ok(swiglu_linear_run(linear, &(swiglu_batch){.tokens = tokens, .x = x, .y = y}));
    swiglu_linear_destroy(linear);
    return y;
}

/* 8 bits hold these inputs exactly, so the integer kernels get the f32 tolerance. */
TEST(int8_is_exact_on_inputs_that_fit) {
    enum { TOKENS = 9, D_IN = 512, D_OUT = 21 };
    float *x = guarded_floats(TOKENS * D_IN);
    for (float *block = x; block < x + TOKENS * D_IN; block += 32) {
        const float step = 1.0f / (float)(64 << random_below(4));
        for (size_t i = 0; i < 32; i++) block[i] = step * ((float)random_below(255) - 127);
        block[random_below(32)] = step * (random_flag() ? 127.0f : -127.0f);
    }
    for (size_t t = FLOAT_TYPES; t < TYPES; t++) {
        swiglu_linear_desc desc = random_linear_desc(
            &(linear_case){.d_in = D_IN, .d_out = D_OUT, .type = types[t], .mode.rounds = true});
        const projection weight = decoded(&desc.weight, D_OUT, D_IN, false);
        const table expected = reference_project(&weight, table_of(x, TOKENS, D_IN, 0));
        for (int pack = 0; pack < 2; pack++) {
            describe_case("%s, pack %d", type_name(types[t]), pack);
            desc.pack = pack;
            assert_matches(run_once(&desc, TOKENS, x), 0, expected);
            assert_matches(run_once(&desc, 1, x), 0, row_of(expected, 0));
        }
    }
}

/* Given the rounded inputs, the reference leaves only f32's tolerance. */
TEST(bf16_activations_round_to_nearest_and_lose_nothing_more) {
    enum { TOKENS = 170, D_OUT = 70 };
    const size_t depths[] = {288, 291}, batches[] = {1, 2, 3, 4, 5, 13, TOKENS};
    for (size_t i = 0; i < 4; i++) {
        const size_t d_in = depths[i / 2];
        const float *x = random_floats(TOKENS * d_in, 1);
        float *rounded = guarded_floats(TOKENS * d_in);
        for (size_t k = 0; k < TOKENS * d_in; k++) {
            int exponent = 0;
            const float significand = rintf(256 * frexpf(x[k], &exponent));
            rounded[k] = ldexpf(significand, exponent - 8);
        }
        const swiglu_linear_desc desc = random_linear_desc(&(linear_case){
            .d_in = d_in, .d_out = D_OUT, .type = SWIGLU_BF16, .mode = {i % 2, true}});
        const projection weight = decoded(&desc.weight, D_OUT, d_in, false);
        for (size_t b = 0; b < COUNT(batches); b++) {
            describe_case("%zu columns, %zu tokens, pack %d", d_in, batches[b], desc.pack);
            assert_matches(run_once(&desc, batches[b], x), 0,
                           reference_project(&weight, table_of(rounded, batches[b], d_in, 0)));
        }
    }
}

/* 32 equal inputs against 32 equal 8-bit weights of scale 1, in every mode and batch kernel. */
static void check_uniform_block(float input, int8_t weight, double tolerance) {
    enum { TOKENS = 13 };
    int8_t *block = memset(guarded(34), weight, 34);
    swiglu_f32_to_f16(1, &(float){1}, (uint16_t *)block);
    const swiglu_matrix matrices[] = {
        {.data = block, .type = SWIGLU_Q8_0},
        {.data = block + 2, .type = SWIGLU_I8_GROUPED, .scales = &(float){1}, .group_size = 32}};
    float *x = guarded_floats(TOKENS * 32);
    for (size_t i = 0; i < TOKENS * 32; i++) x[i] = input;
    for (size_t i = 0; i < 16; i++) {
        describe_case("%g times %d, variant %zu", input, weight, i);
        const swiglu_linear_desc desc = {.d_in = 32,
                                         .d_out = 1,
                                         .weight = matrices[i / 8],
                                         .pack = mode_number(i).pack,
                                         .int8_activations = mode_number(i).rounds};
        const size_t tokens = i & 4 ? TOKENS : 1;
        assert_near(run_once(&desc, tokens, x)[tokens - 1], 32.0 * input * weight, tolerance);
    }
}

TEST(sums_do_not_saturate_at_16_bits) {
    check_uniform_block(127, 127, 0);
    check_uniform_block(-127, 127, 0);
    check_uniform_block(127, -128, 0);
    check_uniform_block(-127, -128, 0);
}

TEST(activation_scales_are_wider_than_f16) {
    check_uniform_block(2100, 1, 67200 * 4 * ROUNDOFF);
    check_uniform_block(1e30f, 1, 32e30 * 32 * ROUNDOFF);
    check_uniform_block(1e-30f, 1, 32e-30 * 32 * ROUNDOFF);
}

TEST(tiny_activation_blocks_give_finite_values_near_zero) {
    const float inputs[] = {0, 1e-38f, FLT_MIN, 1e-37f, 1e-36f};
    for (size_t i = 0; i < COUNT(inputs); i++)
        check_uniform_block(inputs[i], 1, 32 * 127 * FLT_MIN);
}

TEST(weights_at_every_offset_give_the_same_bits) {
    enum { TOKENS = 2, D_OUT = 3 };
    for (size_t t = 0; t < TYPES; t++) {
        const size_t d_in = whole_blocks(types[t], 40), bytes = D_OUT * row_bytes(types[t], d_in);
        const float *x = random_floats(TOKENS * d_in, 1);
        char *copy = guarded(bytes + 64);
        for (size_t m = 0; m < modes_for(types[t]); m++) {
            swiglu_linear_desc desc = random_linear_desc(&(linear_case){
                .d_in = d_in, .d_out = D_OUT, .type = types[t], .mode = mode_number(m)});
            const void *original = desc.weight.data;
            const float *expected = run_once(&desc, TOKENS, x);
            for (size_t offset = 0; offset < 64; offset += element_alignment(types[t])) {
                describe_case("%s, mode %zu, offset %zu", type_name(types[t]), m, offset);
                desc.weight.data = memcpy(copy + offset, original, bytes);
                assert_same_bits(run_once(&desc, TOKENS, x), expected, TOKENS * D_OUT);
            }
        }
        release_guarded();
    }
}

int main(void) {
    return RUN_TESTS(
        CASE(every_type_and_mode_across_every_tile_edge), CASE(long_rows), CASE(every_group_size),
        CASE(packing_takes_transposed_floats), CASE(every_combination_of_batch_options),
        CASE(int8_is_exact_on_inputs_that_fit),
        CASE(bf16_activations_round_to_nearest_and_lose_nothing_more),
        CASE(sums_do_not_saturate_at_16_bits), CASE(activation_scales_are_wider_than_f16),
        CASE(tiny_activation_blocks_give_finite_values_near_zero),
        CASE(weights_at_every_offset_give_the_same_bits));
}
