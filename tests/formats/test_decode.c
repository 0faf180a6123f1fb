/* The other tests take their reference weights from swiglu_decode, so it is checked on its own. */
#include "support/cases.h"

enum { SHOWN = 256 };

/* make_blocks.py draws the same bytes and factors, and checks that they reach every entry of every
 * codebook. The values in the fixture are there to show where a decoder goes wrong. */
static void check_against_gguf_py(swiglu_type type, uint64_t expected, const float *shown) {
    enum { ROWS = 32, COLUMNS = 8192 };
    describe_case("%s", type_name(type));
    seed_random(type);
    const swiglu_matrix matrix = {.data = random_bytes(ROWS * row_bytes(type, COLUMNS)),
                                  .type = type};
    float *values = guarded_floats(ROWS * COLUMNS);
    assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, values));
    const bool quantised = is_quantised(type);
    uint64_t digest = 0;
    for (size_t i = 0; i < ROWS * COLUMNS; i++) {
        if (isnan(values[i]) || (quantised && isinf(values[i]))) values[i] = float_of(0x7FC00000);
        digest += bits_of(values[i]) * (random_bits() | 1);
    }
    assert_same_bits(values, shown, SHOWN);
    assert_that(digest == expected, "a value after the first %d is not gguf-py's", SHOWN);
}

TEST(any_bytes_decode_to_the_bits_of_gguf_py) {
    FILE *fixture = open_fixture("blocks");
    size_t checked = 0;
    for (size_t i = 0; i < KNOWN_TYPES - 1; i++) {
        const swiglu_type type = *(uint32_t *)next_bytes(fixture, sizeof(uint32_t));
        const uint64_t digest = *(uint64_t *)next_bytes(fixture, sizeof digest);
        const float *shown = next_floats(fixture, SHOWN);
        if (is_supported(type)) check_against_gguf_py(type, digest, shown);
        checked += is_supported(type);
        release_guarded();
    }
    close_fixture(fixture);
    assert_int_equal(checked + is_supported(SWIGLU_I8_GROUPED), TYPES);
}

TEST(the_tests_know_every_supported_type) {
    size_t supported = 0;
    for (int id = 0; id < 2 * SWIGLU_I8_GROUPED; id++) supported += is_supported((swiglu_type)id);
    assert_int_equal(supported, TYPES);
}

/* A scale in the wrong place would make the weights huge, tiny or all alike. */
TEST(random_blocks_have_the_size_asked_for) {
    enum { ROWS = 16, COLUMNS = 512 };
    for (size_t t = 0; t < TYPES; t++) {
        describe_case("%s", type_name(types[t]));
        const swiglu_matrix matrix = random_matrix(types[t], ROWS, COLUMNS, (matrix_style){0});
        const table weight = decoded(&matrix, ROWS, COLUMNS, false).weight;
        assert_near(sqrt(dot(weight.at, weight.at, ROWS * COLUMNS).value / ROWS), 1.5, 0.4);
    }
}

TEST(floats_decode_as_they_convert) {
    enum { ROWS = 3, COLUMNS = 171, N = ROWS * COLUMNS };
    uint16_t *bits = guarded(N * sizeof(float));
    float *values = guarded_floats(N), *expected = guarded_floats(N);
    for (size_t i = 0; i < 2 * N; i++) bits[i] = (uint16_t)(random_bits() >> (48 + i % 3 * 5));
    assert_ok(swiglu_decode(&(swiglu_matrix){.data = bits}, ROWS, COLUMNS, values));
    assert_memory_equal(values, bits, N * sizeof(float));
    for (int is_bf16 = 0; is_bf16 < 2; is_bf16++) {
        const swiglu_matrix matrix = {.data = bits, .type = is_bf16 ? SWIGLU_BF16 : SWIGLU_F16};
        if (!is_supported(matrix.type)) continue;
        assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, values));
        (is_bf16 ? swiglu_bf16_to_f32 : swiglu_f16_to_f32)(N, bits, expected);
        assert_same_bits(values, expected, N);
    }
}

TEST(grouped_int8_is_value_times_scale) {
    enum { ROWS = 3, COLUMNS = 7680 };
    const size_t groups[] = {32, 64, 128, 96, 160, 512, COLUMNS};
    for (size_t g = 0; g < COUNT(groups); g++) {
        const size_t group = groups[g];
        describe_case("groups of %zu", group);
        const swiglu_matrix matrix = random_matrix(
            SWIGLU_I8_GROUPED, ROWS, COLUMNS, (matrix_style){.padding = 3, .group_size = group});
        float *values = guarded_floats(ROWS * COLUMNS);
        assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, values));
        for (size_t r = 0; r < ROWS; r++) {
            const int8_t *row = (const int8_t *)matrix.data + r * matrix.row_stride_bytes;
            const float *scales = matrix.scales + r * matrix.scales_stride;
            for (size_t c = 0; c < COLUMNS; c++)
                assert_near(values[r * COLUMNS + c], (float)row[c] * scales[c / group], 0);
        }
    }
}

TEST(a_strided_matrix_decodes_as_its_rows_do) {
    enum { ROWS = 3, COLUMNS = 256 };
    float *values = guarded_floats(ROWS * COLUMNS), *alone = guarded_floats(COLUMNS);
    for (size_t t = 0; t < TYPES; t++) {
        if (types[t] == SWIGLU_I8_GROUPED) continue;
        describe_case("%s", type_name(types[t]));
        const swiglu_matrix matrix =
            random_matrix(types[t], ROWS, COLUMNS, (matrix_style){.padding = 3});
        assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, values));
        for (size_t r = 0; r < ROWS; r++) {
            const swiglu_matrix row = {
                .data = (const char *)matrix.data + r * matrix.row_stride_bytes, .type = types[t]};
            assert_ok(swiglu_decode(&row, 1, COLUMNS, alone));
            assert_same_bits(values + r * COLUMNS, alone, COLUMNS);
        }
    }
}

TEST(transposed_floats_decode_to_out_by_in) {
    enum { ROWS = 5, COLUMNS = 19 };
    for (size_t t = 0; t < FLOAT_TYPES; t++) {
        const swiglu_matrix matrix = random_matrix(
            types[t], ROWS, COLUMNS, (matrix_style){.transposed = true, .padding = 3});
        float *values = guarded_floats(ROWS * COLUMNS);
        assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, values));
        assert_matches(values, 0, decoded(&matrix, ROWS, COLUMNS, false).weight);
    }
}

TEST(a_scale_multiplies_every_value) {
    enum { ROWS = 3, COLUMNS = 256 };
    float *plain = guarded_floats(ROWS * COLUMNS), *scaled = guarded_floats(ROWS * COLUMNS);
    for (size_t t = 0; t < TYPES; t++)
        for (int transposed = 0; transposed < 2; transposed++) {
            describe_case("%s", type_name(types[t]));
            swiglu_matrix matrix =
                random_matrix(types[t], ROWS, COLUMNS, (matrix_style){.transposed = transposed});
            assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, plain));
            matrix.scale = -0.3f;
            assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, scaled));
            for (size_t i = 0; i < ROWS * COLUMNS; i++) plain[i] *= matrix.scale;
            assert_same_bits(scaled, plain, ROWS * COLUMNS);
            matrix.scale = transposed ? NAN : INFINITY;
            assert_refused(swiglu_decode(&matrix, ROWS, COLUMNS, scaled), SWIGLU_ERROR_ARGUMENT,
                           "scale");
        }
}

int main(void) {
    return RUN_TESTS(
        CASE(any_bytes_decode_to_the_bits_of_gguf_py), CASE(the_tests_know_every_supported_type),
        CASE(random_blocks_have_the_size_asked_for), CASE(floats_decode_as_they_convert),
        CASE(grouped_int8_is_value_times_scale), CASE(a_strided_matrix_decodes_as_its_rows_do),
        CASE(transposed_floats_decode_to_out_by_in), CASE(a_scale_multiplies_every_value));
}
