#include <fenv.h>

#include "support/support.h"

enum { ROWS = 64, COLUMNS = 512, VALUES = ROWS * COLUMNS };

static const swiglu_type quantised[] = {SWIGLU_Q8_0, SWIGLU_Q4_0, SWIGLU_Q4_K};

static size_t encoded_bytes(const swiglu_encoding *encoding) {
    size_t row_bytes = 0;
    assert_ok(swiglu_row_bytes(encoding->type, encoding->columns, &row_bytes));
    return encoding->rows * row_bytes;
}

static uint8_t *encode(const swiglu_encoding *encoding) {
    uint8_t *data = guarded(encoded_bytes(encoding));
    assert_ok(swiglu_encode(encoding, data, encoded_bytes(encoding)));
    return data;
}

static float *round_trip(const swiglu_encoding *encoding) {
    float *decoded = guarded_floats(encoding->rows * encoding->columns);
    const swiglu_matrix matrix = {.data = encode(encoding), .type = encoding->type};
    assert_ok(swiglu_decode(&matrix, encoding->rows, encoding->columns, decoded));
    return decoded;
}

/* Relative L2, with the columns weighted by `importance` if there is one. */
static double error_of(const swiglu_encoding *encoding, const float *importance) {
    const float *decoded = round_trip(encoding);
    double error = 0, total = 0;
    for (size_t i = 0; i < encoding->rows * encoding->columns; i++) {
        const double weight = importance ? importance[i % encoding->columns] : 1;
        error += weight * pow((double)decoded[i] - encoding->values[i], 2);
        total += weight * pow(encoding->values[i], 2);
    }
    return sqrt(error / total);
}

/* Powers above 1 give heavy tails. */
static float *normal_to_the(int power, size_t n, uint64_t seed, float scale) {
    float *values = guarded_floats(n);
    assert_ok(swiglu_init_normal(n, values, seed, 1));
    for (size_t i = 0; i < n; i++) values[i] = (float)(scale * pow(values[i], power));
    return values;
}

static float *constant(size_t n, float value) {
    float *values = guarded_floats(n);
    for (size_t i = 0; i < n; i++) values[i] = value;
    return values;
}

static swiglu_encoding sample(swiglu_type type) {
    return (swiglu_encoding){.type = type,
                             .rows = ROWS,
                             .columns = COLUMNS,
                             .values = normal_to_the(1, VALUES, 1, 0.02f)};
}

TEST(errors_are_below_ggmls) {
    /* Measured with ggml_quantize_chunk (ggml 0.21.0) on these matrices, without importance and
     * with it: for normal weights, then for heavy-tailed ones. */
    static const double ggml_error[][2][2] = {{{0.005211, 0.005243}, {0.008352, 0.008663}},
                                              {{0.08357, 0.06426}, {0.1094, 0.09452}},
                                              {{0.07054, 0.04997}, {0.09129, 0.07063}}};
    const float *importance = normal_to_the(4, COLUMNS, 2, 1);
    for (size_t t = 0; t < COUNT(quantised); t++) {
        swiglu_encoding encoding = sample(quantised[t]);
        for (int heavy = 0; heavy < 2; heavy++) {
            encoding.values = normal_to_the(heavy ? 3 : 1, VALUES, 1, 0.02f);
            for (int calibrated = 0; calibrated < 2; calibrated++) {
                describe_case("type %d, heavy %d, calibrated %d", quantised[t], heavy, calibrated);
                encoding.importance = calibrated ? importance : NULL;
                assert_near(error_of(&encoding, encoding.importance), 0,
                            ggml_error[t][heavy][calibrated]);
            }
        }
    }
}

TEST(importance_lowers_the_error_where_it_is_high_and_only_its_ratios_count) {
    for (size_t t = 0; t < COUNT(quantised); t++) {
        /* Rows of three blocks, so that the quantiser's runs of eight begin all along them. */
        swiglu_encoding encoding = sample(quantised[t]);
        encoding.columns = 3 * swiglu_describe_type(quantised[t]).block_length;
        encoding.rows = VALUES / encoding.columns;
        const float *importance = normal_to_the(4, encoding.columns, 2, 1);
        const double plain_error = error_of(&encoding, importance);
        encoding.importance = importance;
        assert_near(error_of(&encoding, importance), 0, 0.9 * plain_error);

        const uint8_t *expected = encode(&encoding);
        for (int exponent = -60; exponent <= 120; exponent += 180) {
            encoding.importance = normal_to_the(4, encoding.columns, 2, ldexpf(1, exponent));
            assert_memory_equal(encode(&encoding), expected, encoded_bytes(&encoding));
        }
    }
}

TEST(zero_importance_counts_evenly_and_one_huge_column_spoils_no_other) {
    for (size_t t = 0; t < COUNT(quantised); t++) {
        swiglu_encoding encoding = sample(quantised[t]);
        const double plain_error = error_of(&encoding, NULL);
        float *importance = constant(COLUMNS, 0);
        encoding.importance = importance;
        assert_near(error_of(&encoding, NULL), 0, plain_error);
        importance[5] = FLT_MAX;
        assert_near(error_of(&encoding, NULL), 0, 2 * plain_error);
    }
}

TEST(q8_0_and_q4_0_keep_the_values_that_they_hold_exactly) {
    for (size_t t = 0; t < 2; t++) {
        const int lowest = quantised[t] == SWIGLU_Q8_0 ? -127 : -8;
        swiglu_encoding encoding = sample(quantised[t]);
        float *values = guarded_floats(VALUES);
        for (size_t i = 0; i < VALUES; i++) {
            const int level = lowest + (i % 32 ? 1 + (int)random_below(-2 * lowest - 1) : 0);
            values[i] = (float)level * (i / 32 % 2 ? 0x1.4p-7f : -0x3p-24f);
        }
        encoding.values = values;
        assert_near(error_of(&encoding, NULL), 0, 0);
    }
}

TEST(q4_k_keeps_ternary_weights_to_the_rounding_of_its_two_scales) {
    swiglu_encoding encoding = sample(SWIGLU_Q4_K);
    float *values = guarded_floats(VALUES);
    for (size_t i = 0; i < VALUES; i++) values[i] = 0.03f * ((float)random_below(3) - 1);
    encoding.values = values;
    assert_near(error_of(&encoding, NULL), 0, 2 * 0x1p-11);
}

TEST(constant_blocks_from_zero_to_the_limit_come_back) {
    const float limits[] = {127 * 65504.0f, 8 * 65504.0f, 63 * 65504.0f};
    for (size_t t = 0; t < COUNT(quantised); t++) {
        const float magnitudes[] = {0, 1e-45f, 1e-38f, 1e-20f, 1e-7f, 1e-4f, 1, limits[t]};
        for (size_t m = 0; m < 4 * COUNT(magnitudes); m++) {
            const float value = m & 1 ? -magnitudes[m / 4] : magnitudes[m / 4];
            describe_case("type %d, all %g, calibrated %zu", quantised[t], value, m >> 1 & 1);
            const float *decoded =
                round_trip(&(swiglu_encoding){.type = quantised[t],
                                              .rows = 1,
                                              .columns = 256,
                                              .values = constant(256, value),
                                              .importance = m & 2 ? constant(256, 1) : NULL});
            /* A scale is rounded to f16: by 2^-11 of itself, or by 2^-25 if it is subnormal. */
            const double tolerance = fabsf(value) * 0x1p-10 + fmin(fabsf(value), 127 * 0x1p-25);
            for (size_t i = 0; i < 256; i++) assert_near(decoded[i], value, tolerance);
        }
    }
}

TEST(a_row_depends_on_neither_other_rows_nor_threads_nor_the_rounding_mode) {
    for (size_t t = 0; t < COUNT(quantised); t++) {
        swiglu_encoding whole = {.type = quantised[t],
                                 .rows = 67,
                                 .threads = 4,
                                 .parallel_for = pool_for,
                                 .pool = shared_pool()};
        whole.columns = quantised[t] == SWIGLU_Q4_K ? 768 : 608;
        whole.values = random_floats(whole.rows * whole.columns, 1);
        whole.importance = normal_to_the(2, whole.columns, 3, 1);
        const uint8_t *expected = encode(&whole);
        for (size_t r = 0; r < whole.rows; r++) {
            const swiglu_encoding row = {.type = whole.type,
                                         .rows = 1,
                                         .columns = whole.columns,
                                         .values = whole.values + r * whole.columns,
                                         .importance = whole.importance,
                                         .threads = 1};
            fesetround(r % 2 ? FE_UPWARD : FE_TOWARDZERO);
            const uint8_t *actual = encode(&row);
            fesetround(FE_TONEAREST);
            assert_memory_equal(actual, expected + r * encoded_bytes(&row), encoded_bytes(&row));
        }
    }
}

TEST(float_types_are_converted_whatever_their_values) {
    enum { N = 7 * 4099 };
    float *values = guarded_floats(N);
    for (size_t i = 0; i < N; i++) values[i] = float_of((uint32_t)random_bits());
    values[0] = INFINITY;
    swiglu_encoding encoding = {.rows = 7, .columns = N / 7, .values = values};
    assert_memory_equal(encode(&encoding), values, N * sizeof *values);

    uint16_t *expected = guarded(N * sizeof *expected);
    if (!swiglu_describe_type(SWIGLU_F16).supported) skip();
    encoding.type = SWIGLU_F16;
    swiglu_f32_to_f16(N, values, expected);
    assert_memory_equal(encode(&encoding), expected, N * sizeof *expected);
    encoding.type = SWIGLU_BF16;
    swiglu_f32_to_bf16(N, values, expected);
    assert_memory_equal(encode(&encoding), expected, N * sizeof *expected);
}

TEST(refuses_values_and_importance_out_of_range) {
    const float too_large[] = {8319009, -524033, 4126753};
    for (size_t t = 0; t < COUNT(quantised); t++) {
        swiglu_encoding encoding = sample(quantised[t]);
        float *values = constant(VALUES, 1), *importance = constant(COLUMNS, 1);
        encoding.values = values;
        encoding.importance = importance;
        const size_t bytes = encoded_bytes(&encoding);
        void *data = guarded(bytes);
        const float bad_values[] = {NAN, INFINITY, -INFINITY, too_large[t]};
        for (size_t i = 0; i < COUNT(bad_values); i++) {
            values[VALUES - 1] = bad_values[i];
            assert_refused(swiglu_encode(&encoding, data, bytes), SWIGLU_ERROR_ARGUMENT,
                           "values 63 511");
        }
        values[VALUES - 1] = 1;
        const float bad_importance[] = {NAN, INFINITY, -1e-30f};
        for (size_t i = 0; i < COUNT(bad_importance); i++) {
            importance[COLUMNS - 1] = bad_importance[i];
            assert_refused(swiglu_encode(&encoding, data, bytes), SWIGLU_ERROR_ARGUMENT,
                           "importance[511]");
        }
    }
}

#define assert_refused_with(field, value, status, words)                                           \
    do {                                                                                           \
        swiglu_encoding changed = good;                                                            \
        changed.field = value;                                                                     \
        assert_refused(swiglu_encode(&changed, data, bytes), status, words);                       \
    } while (0)

TEST(refuses_bad_descriptions_and_buffers) {
    swiglu_encoding good = sample(SWIGLU_Q4_K);
    good.importance = constant(COLUMNS, 1);
    const size_t bytes = VALUES * sizeof(float);
    float *data = constant(VALUES, 1);
    assert_refused(swiglu_encode(NULL, data, bytes), SWIGLU_ERROR_ARGUMENT, "encoding null");
    assert_refused(swiglu_encode(&good, NULL, bytes), SWIGLU_ERROR_ARGUMENT, "data null");
    assert_refused(swiglu_encode(&good, data, 18431), SWIGLU_ERROR_BUFFER, "18431 18432");
    assert_refused_with(values, NULL, SWIGLU_ERROR_ARGUMENT, "values null");
    assert_refused_with(rows, 0, SWIGLU_ERROR_ARGUMENT, "rows 0");
    assert_refused_with(columns, 0, SWIGLU_ERROR_ARGUMENT, "columns 0");
    assert_refused_with(rows, SIZE_MAX / 8, SWIGLU_ERROR_TOO_LARGE, "values");
    assert_refused_with(columns, 14464, SWIGLU_ERROR_ARGUMENT, "14464 256");
    assert_refused_with(type, SWIGLU_Q6_K, SWIGLU_ERROR_UNSUPPORTED, "Q6_K 14");
    assert_refused_with(type, SWIGLU_F32, SWIGLU_ERROR_ARGUMENT, "importance F32");
    assert_refused_with(threads, -1, SWIGLU_ERROR_ARGUMENT, "threads -1");
    assert_refused_with(values, data, SWIGLU_ERROR_OVERLAP, "data values");
    assert_refused_with(importance, data + 100, SWIGLU_ERROR_OVERLAP, "data importance");
}

int main(void) {
    return RUN_TESTS(CASE(errors_are_below_ggmls),
                     CASE(importance_lowers_the_error_where_it_is_high_and_only_its_ratios_count),
                     CASE(zero_importance_counts_evenly_and_one_huge_column_spoils_no_other),
                     CASE(q8_0_and_q4_0_keep_the_values_that_they_hold_exactly),
                     CASE(q4_k_keeps_ternary_weights_to_the_rounding_of_its_two_scales),
                     CASE(constant_blocks_from_zero_to_the_limit_come_back),
                     CASE(a_row_depends_on_neither_other_rows_nor_threads_nor_the_rounding_mode),
                     CASE(float_types_are_converted_whatever_their_values),
                     CASE(refuses_values_and_importance_out_of_range),
                     CASE(refuses_bad_descriptions_and_buffers));
}
