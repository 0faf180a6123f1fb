/* The other tests take their reference weights from swiglu_decode, so it is checked on its own. */
#include "support/cases.h"

TEST(blocks_decode_to_the_bits_of_gguf_py) {
    enum { ROWS = 2, COLUMNS = 512 };
    FILE *fixture = open_fixture("blocks");
    for (size_t t = FLOAT_TYPES; types[t] != SWIGLU_I8_GROUPED; t++) {
        describe_case("%s", type_name(types[t]));
        const swiglu_matrix matrix = {
            .data = next_bytes(fixture, ROWS * row_bytes(types[t], COLUMNS)), .type = types[t]};
        float *values = guarded_floats(ROWS * COLUMNS);
        assert_ok(swiglu_decode(&matrix, ROWS, COLUMNS, values));
        assert_same_bits(values, next_floats(fixture, ROWS * COLUMNS), ROWS * COLUMNS);
    }
    close_fixture(fixture);
}

TEST(floats_decode_as_they_convert) {
    enum { ROWS = 3, COLUMNS = 171, N = ROWS * COLUMNS };
    uint16_t *bits = guarded(N * sizeof(float));
    float *values = guarded_floats(N), *expected = guarded_floats(N);
    for (size_t i = 0; i < 2 * N; i++) bits[i] = (uint16_t)(random_bits() >> (48 + i % 3 * 5));
    assert_ok(swiglu_decode(&(swiglu_matrix){.data = bits}, ROWS, COLUMNS, values));
    assert_memory_equal(values, bits, N * sizeof(float));
    assert_ok(
        swiglu_decode(&(swiglu_matrix){.data = bits, .type = SWIGLU_F16}, ROWS, COLUMNS, values));
    swiglu_f16_to_f32(N, bits, expected);
    assert_same_bits(values, expected, N);
    assert_ok(
        swiglu_decode(&(swiglu_matrix){.data = bits, .type = SWIGLU_BF16}, ROWS, COLUMNS, values));
    swiglu_bf16_to_f32(N, bits, expected);
    assert_same_bits(values, expected, N);
}

TEST(grouped_int8_is_value_times_scale) {
    enum { ROWS = 3, COLUMNS = 384 };
    for (size_t group = 32; group <= 128; group *= 2) {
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
    for (size_t t = 0; types[t] != SWIGLU_I8_GROUPED; t++) {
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

int main(void) {
    return RUN_TESTS(CASE(blocks_decode_to_the_bits_of_gguf_py),
                     CASE(floats_decode_as_they_convert), CASE(grouped_int8_is_value_times_scale),
                     CASE(a_strided_matrix_decodes_as_its_rows_do),
                     CASE(transposed_floats_decode_to_out_by_in));
}
