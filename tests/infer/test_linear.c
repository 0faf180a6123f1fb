/* One product, so the tolerances are at their tightest here. */
#include "support/cases.h"

TEST(every_type_and_mode_across_every_tile_edge) {
    const size_t shapes[][3] = {/* tokens, d_in, d_out */
                                {1, 1, 1},    {1, 545, 131}, {2, 31, 16},  {3, 129, 17},
                                {4, 257, 15}, {5, 96, 65},   {7, 33, 130}, {13, 290, 33},
                                {25, 64, 64}, {1, 96, 64},   {4, 288, 128}};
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

/* 8 bits hold these inputs exactly, so the integer kernels get the f32 tolerance. */
static const float *inputs_that_fit_int8(size_t n) {
    float *x = guarded_floats(n);
    for (float *block = x; block < x + n; block += 32) {
        const float step = 1.0f / (float)(64 << random_below(4));
        for (size_t i = 0; i < 32; i++) block[i] = step * ((float)random_below(255) - 127);
        block[random_below(32)] = step * (random_flag() ? 127.0f : -127.0f);
    }
    return x;
}

static void check_random_matrix(swiglu_type type, size_t columns, matrix_style style) {
    const swiglu_matrix weight = random_matrix(type, PATH_ROWS, columns, style);
    const size_t n = PATH_TOKENS * columns;
    const bool exact = is_quantised(type);
    check_every_path(&weight, PATH_ROWS, columns,
                     exact ? inputs_that_fit_int8(n) : random_floats(n, 1), exact);
    release_guarded();
}

/* Tokens cost the most here, so they are all alike, and each type gets two batch sizes. */
TEST(long_rows) {
    for (size_t t = 0; t < TYPES; t++) {
        const size_t columns = whole_blocks(types[t], 4128), rows = PANEL_ROWS + 1;
        const swiglu_matrix weight = random_matrix(types[t], rows, columns, (matrix_style){0});
        const size_t tokens = (size_t[]){2, 5, 9}[t % 3];
        const float *x = random_floats(columns, 1);
        float *repeated = guarded_floats(tokens * columns);
        for (size_t i = 0; i < tokens * columns; i++) repeated[i] = x[i % columns];
        projection reference = decoded(&weight, rows, columns, true);
        const table rounded = reference_project(&reference, table_of(x, 1, columns, 0));
        reference.round_input = NULL;
        const table in_f32 = reference_project(&reference, table_of(x, 1, columns, 0));
        for (size_t i = 0; i < 2 * modes_for(types[t]); i++) {
            const path p = {mode_number(i / 2), i % 2 ? tokens : 1};
            const float *y = run_on_path(p, &weight, rows, columns, repeated);
            assert_matches(y + (p.tokens - 1) * rows, 0, p.mode.rounds ? rounded : in_f32);
        }
        release_guarded();
    }
}

TEST(groups_of_a_power_of_two) {
    for (size_t group = 32; group <= 128; group *= 2)
        check_random_matrix(SWIGLU_I8_GROUPED, 5 * group,
                            (matrix_style){.group_size = group, .padding = group / 64});
}

/* These straddle the slices of 256 columns, or span several. */
TEST(groups_of_any_multiple_of_32) {
    const size_t cases[][2] = {
        /* group, columns */ {96, 576}, {160, 800}, {512, 1024}, {96, 96}, {608, 608}};
    for (size_t i = 0; i < COUNT(cases); i++)
        check_random_matrix(SWIGLU_I8_GROUPED, cases[i][1],
                            (matrix_style){.group_size = cases[i][0], .padding = i % 2});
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

TEST(every_type_on_every_path) {
    for (size_t t = 0; t < TYPES; t++)
        check_random_matrix(types[t], whole_blocks(types[t], 288),
                            (matrix_style){.bias = t % 2, .padding = t % 3});
}

/* Given the rounded inputs, the reference leaves only f32's tolerance. */
TEST(bf16_activations_round_to_nearest_and_lose_nothing_more) {
    enum { TOKENS = 170, D_OUT = PATH_ROWS };
    const size_t depths[] = {288, 291}, batches[] = {1, 2, 3, 4, 5, 8, 13, TOKENS};
    for (size_t i = 0; i < 4; i++) {
        const size_t d_in = depths[i / 2];
        const float *x = random_floats(TOKENS * d_in, 1);
        float *rounded = guarded_floats(TOKENS * d_in);
        for (size_t k = 0; k < TOKENS * d_in; k++) {
            int exponent = 0;
            const float significand = rintf(256 * frexpf(x[k], &exponent));
            rounded[k] = ldexpf(significand, exponent - 8);
        }
        const swiglu_matrix matrix = random_matrix(SWIGLU_BF16, D_OUT, d_in, (matrix_style){0});
        const projection weight = decoded(&matrix, D_OUT, d_in, false);
        table expected = reference_project(&weight, table_of(rounded, TOKENS, d_in, 0));
        for (size_t b = 0; b < COUNT(batches); b++) {
            expected.rows = batches[b];
            assert_matches(run_on_path((path){{i % 2, true}, batches[b]}, &matrix, D_OUT, d_in, x),
                           0, expected);
        }
    }
}

/* Equal inputs against one block a row of equal 8-bit weights of scale 1. */
static void check_uniform_block(float input, int8_t weight, double tolerance) {
    enum { BLOCK_BYTES = 34 };
    uint8_t *blocks = memset(guarded(PATH_ROWS * BLOCK_BYTES), weight, PATH_ROWS * BLOCK_BYTES);
    float *ones = guarded_floats(PATH_ROWS), *x = guarded_floats(PATH_TOKENS * 32);
    for (size_t r = 0; r < PATH_ROWS; r++)
        put_float(SWIGLU_F16, blocks + r * BLOCK_BYTES, ones[r] = 1);
    for (size_t i = 0; i < PATH_TOKENS * 32; i++) x[i] = input;
    const swiglu_matrix matrices[] = {{.data = blocks, .type = SWIGLU_Q8_0},
                                      {.data = blocks + 2,
                                       .type = SWIGLU_I8_GROUPED,
                                       .row_stride_bytes = BLOCK_BYTES,
                                       .scales = ones,
                                       .group_size = 32}};
    for (const swiglu_matrix *m = matrices; m < matrices + COUNT(matrices); m++)
        for (size_t i = 0; is_supported(m->type) && i < paths_for(m->type); i++) {
            const float *y = run_on_path(path_number(i), m, PATH_ROWS, 32, x);
            for (size_t k = 0; k < path_number(i).tokens * PATH_ROWS; k++)
                assert_near(y[k], 32.0 * input * weight, tolerance);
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

/* Each path gets another odd number of elements, which for a quantised type are bytes. */
TEST(weights_at_every_offset_give_the_same_bits) {
    for (size_t t = 0; t < TYPES; t++) {
        const size_t d_in = whole_blocks(types[t], 64),
                     bytes = PATH_ROWS * row_bytes(types[t], d_in);
        const size_t step = element_alignment(types[t]);
        const float *x = random_floats(PATH_TOKENS * d_in, 1);
        const swiglu_matrix original = random_matrix(types[t], PATH_ROWS, d_in, (matrix_style){0});
        char *copy = guarded(bytes + 64);
        for (size_t i = 0; i < paths_for(types[t]); i++) {
            const path p = path_number(i);
            const float *expected = run_on_path(p, &original, PATH_ROWS, d_in, x);
            swiglu_matrix moved = original;
            moved.data = memcpy(copy + (2 * (i + t) + 1) * step % 64, original.data, bytes);
            assert_same_bits(run_on_path(p, &moved, PATH_ROWS, d_in, x), expected,
                             p.tokens * PATH_ROWS);
        }
        release_guarded();
    }
}

/* Rows of finite, moderate weights must be right, whatever their neighbours hold. */
static void check_any_bytes(swiglu_type type, size_t rows) {
    const size_t columns = whole_blocks(type, 32), bytes = row_bytes(type, columns);
    swiglu_matrix weight = random_matrix(type, rows, columns, (matrix_style){0});
    uint8_t *data = random_bytes(rows * bytes);
    const uint8_t extremes[] = {0, 0x77, 0x7B, 0x7F, 0x80, 0x88, 0xFB, 0xFF};
    for (size_t i = 0; i < COUNT(extremes); i++) memset(data + 7 * i * bytes, extremes[i], bytes);
    weight.data = data;
    make_read_only(data);

    const float *x = inputs_that_fit_int8(PATH_TOKENS * columns); /* and so bf16 */
    const table values = decoded(&weight, rows, columns, false).weight;
    const table expected = product(table_of(x, PATH_TOKENS, columns, 0), values);
    double *largest = temporary(rows * sizeof *largest);
    for (size_t i = 0; i < rows * columns; i++)
        if (!isnan(largest[i / columns]) && !(fabs(values.at[i].value) <= largest[i / columns]))
            largest[i / columns] = fabs(values.at[i].value);

    for (size_t i = 0; i < paths_for(type); i++) {
        const float *y = run_on_path(path_number(i), &weight, rows, columns, x);
        for (size_t k = 0; k < path_number(i).tokens * rows; k++) {
            /* A scale and a minimum may cancel, and tiny scales and products are flushed. */
            const double size = largest[k % rows],
                         slack = (double)columns * (size * ROUNDOFF + 0x1p-110);
            if (isnan(size)) assert_false(isfinite(y[k]));
            if (size < 1e30)
                assert_near(y[k], expected.at[k].value,
                            SIGMAS * sqrt(expected.at[k].variance) + slack);
        }
    }
    release_guarded();
}

TEST(any_bytes_are_safe_to_read_as_blocks) {
    for (size_t t = 0; t < TYPES; t++) {
        guard_side(GUARD_BEFORE);
        check_any_bytes(types[t], PATH_ROWS);
        guard_side(GUARD_AFTER); /* where the last row is read in place, or packed without a copy */
        check_any_bytes(types[t], PANEL_ROWS);
    }
}

int main(void) {
    return RUN_TESTS(
        CASE(every_type_and_mode_across_every_tile_edge), CASE(every_type_on_every_path),
        CASE(long_rows), CASE(groups_of_a_power_of_two), CASE(groups_of_any_multiple_of_32),
        CASE(packing_takes_transposed_floats), CASE(every_combination_of_batch_options),
        CASE(bf16_activations_round_to_nearest_and_lose_nothing_more),
        CASE(sums_do_not_saturate_at_16_bits), CASE(activation_scales_are_wider_than_f16),
        CASE(tiny_activation_blocks_give_finite_values_near_zero),
        CASE(weights_at_every_offset_give_the_same_bits),
        CASE(any_bytes_are_safe_to_read_as_blocks));
}
