/* Packed floats whose values are all bf16 take about 12 bits each, and lose nothing. */
#include "support/cases.h"

static const swiglu_type compressed_types[] = {SWIGLU_BF16, SWIGLU_F32, SWIGLU_F16};

typedef struct weights {
    size_t rows, columns;
    float *values;
} weights;

static float as_bf16(float value) { return float_of(bits_of(value) & 0xFFFF0000); }

/* Of either sign, and from 1/4 to 1 in size, so that no table misses any. */
static weights close_weights(size_t rows, size_t columns) {
    const weights w = {rows, columns, temporary(rows * columns * sizeof(float))};
    for (size_t i = 0; i < rows * columns; i++)
        w.values[i] = as_bf16((0.625f + random_float(0.375f)) * (random_flag() ? 1.0f : -1.0f));
    return w;
}

/* Every table misses these, and f16 holds them. */
static void scatter_tiny_values(weights w, size_t one_in) {
    for (size_t i = 0; i < w.rows * w.columns / one_in; i++)
        w.values[random_below(w.rows * w.columns)] = random_flag() ? 0x1p-20f : -0x3p-22f;
}

static swiglu_linear_desc describe(weights w, swiglu_type type) {
    const size_t size = row_bytes(type, 1);
    uint8_t *data = guarded(w.rows * w.columns * size);
    for (size_t i = 0; i < w.rows * w.columns; i++) put_float(type, data + i * size, w.values[i]);
    return (swiglu_linear_desc){
        .d_in = w.columns, .d_out = w.rows, .weight = {.data = data, .type = type}, .threads = 1};
}

/* Packs into memory of its own, and finds the bits for each weight from the last byte written. */
static swiglu_linear *pack(swiglu_linear_desc desc, double *bits) {
    desc.pack = true;
    assert_ok(swiglu_linear_bytes(&desc, &desc.memory_bytes));
    uint8_t *memory = desc.memory = guarded(desc.memory_bytes);
    swiglu_linear *linear = create_linear(&desc);
    size_t end = desc.memory_bytes, used = 0;
    while (memory[end - 1] == 0xFF) end--;
    /* It counts room to align the start and the end, and the rest is ours to overwrite. */
    assert_ok(swiglu_linear_used_bytes(linear, &used));
    assert_that(used >= end && used <= end + 3 * (size_t)64 + POISONED_GAP &&
                    used <= desc.memory_bytes,
                "it claims %zu bytes, and wrote %zu", used, end);
    memset(memory + used, 0x5A, desc.memory_bytes - used);
    const size_t padded_rows = (desc.d_out + 15) / 16 * 16;
    *bits = 8.0 * (double)end / (double)(padded_rows * desc.d_in);
    return linear;
}

/* The layer's own description and the ragged ends add up to half a bit here. */
static void assert_bits(double bits, swiglu_type type, double most_if_compressed) {
    const bool plain_lanes = !strcmp(swiglu_isa(), "portable") || !strcmp(swiglu_isa(), "simd128");
    if (most_if_compressed && !plain_lanes)
        assert_that(bits > 11.5 && bits < most_if_compressed + 0.5, "it took %.2f bits", bits);
    else
        assert_near(bits, 8 * (double)row_bytes(type, 1), 0.5);
}

static float *run(const swiglu_linear *linear, size_t tokens, const float *x, size_t rows) {
    const swiglu_batch batch = {
        .tokens = tokens, .x = x, .y = temporary(tokens * rows * sizeof(float)), .threads = 1};
    assert_ok(swiglu_linear_run(linear, &batch));
    return batch.y;
}

/* For more than four tokens, a borrowed matrix goes through the plain layout's kernels. */
static void check_against_plain(swiglu_linear_desc desc, double most_bits, size_t most_tokens) {
    const size_t batches[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 24, 25, 170};
    const float *x = random_floats(most_tokens * desc.d_in, 1);
    swiglu_linear *borrowed = create_linear(&desc);
    const float *expected = run(borrowed, most_tokens, x, desc.d_out);
    double bits = 0;
    const swiglu_linear *packed = pack(desc, &bits);
    assert_bits(bits, desc.weight.type, most_bits);
    for (size_t i = 0; i < COUNT(batches) && batches[i] <= most_tokens; i++)
        assert_same_bits(run(packed, batches[i], x, desc.d_out), expected, batches[i] * desc.d_out);
    swiglu_linear_destroy(borrowed);
    release_guarded();
}

/* The rarer patches fit their slices' heads, and the commoner ones do not. */
TEST(outputs_have_the_plain_layouts_bits) {
    for (size_t i = 0; i < 8; i++) {
        const swiglu_type type = compressed_types[i / 2 % 3];
        describe_case("%s, case %zu", type_name(type), i);
        const weights w = close_weights(PATH_ROWS, (size_t[]){512, 549, 770, 519}[i / 2]);
        scatter_tiny_values(w, i % 2 ? 1000 : 50);
        swiglu_linear_desc desc = describe(w, type);
        desc.bf16_activations = i >= 6;
        check_against_plain(desc, i % 2 ? 12.3 : 12.9, i % 4 == 1 ? 170 : 25);
    }
}

TEST(a_pruned_matrix_is_compressed) {
    const weights w = close_weights(PANEL_ROWS, 512);
    for (size_t i = 0; i < w.rows * w.columns; i++) w.values[i] *= (float)random_flag();
    check_against_plain(describe(w, SWIGLU_BF16), 12.2, 25);
}

TEST(widely_spread_values_are_packed_plainly) {
    for (size_t t = 0; t < COUNT(compressed_types); t++) {
        const weights w = close_weights(PANEL_ROWS, 512);
        scatter_tiny_values(w, 8);
        check_against_plain(describe(w, compressed_types[t]), 0, 5);
    }
}

TEST(one_value_that_is_no_bf16_keeps_the_whole_type) {
    for (size_t i = 0; i < 4; i++) {
        const weights w = close_weights(PANEL_ROWS, 512);
        w.values[w.rows * w.columns - 1 - i / 2] = i % 2 ? 1 + 0x1p-23f : 1 + 0x1p-10f;
        check_against_plain(describe(w, i % 2 ? SWIGLU_F32 : SWIGLU_F16), 0, 5);
    }
}

/* A token that is 1 in one column reads that column. Products take subnormal numbers as zero. */
TEST(every_finite_bit_pattern_comes_back) {
    enum { SIDE = 256, COLUMNS = 12 * SIDE, FEW = 8 };
    const weights w = close_weights(SIDE, COLUMNS);
    for (uint32_t pattern = 0; pattern < SIDE * SIDE; pattern++)
        if (isfinite(float_of(pattern << 16)))
            w.values[pattern / SIDE * COLUMNS + pattern % SIDE] = float_of(pattern << 16);
    double bits = 0;
    const swiglu_linear *packed = pack(describe(w, SWIGLU_BF16), &bits);
    assert_bits(bits, SWIGLU_BF16, 13.5);
    float *x = temporary(sizeof(float) * SIDE * COLUMNS);
    for (size_t token = 0; token < SIDE; token++) x[token * COLUMNS + token] = 1;
    for (size_t first = 0; first < SIDE;) {
        const size_t tokens = first < SIDE / 2 ? FEW : SIDE / 2;
        const float *y = run(packed, tokens, x + first * COLUMNS, SIDE);
        for (size_t i = 0; i < tokens * SIDE; i++) {
            const float weight = w.values[i % SIDE * COLUMNS + first + i / SIDE];
            assert_that(y[i] == weight || (y[i] == 0 && !isnormal(weight)), "%a came back as %a",
                        weight, y[i]);
        }
        first += tokens;
    }
}

TEST(infinities_and_nans_stay_in_their_rows) {
    const weights w = close_weights(2 * PANEL_ROWS, 4096);
    w.values[7] = INFINITY;
    w.values[w.columns + 8] = -INFINITY;
    w.values[2 * w.columns + 9] = NAN;
    check_against_plain(describe(w, SWIGLU_BF16), 12.5, 25);
}

/* Threads take the spare patches in any order. */
TEST(threads_change_no_output) {
    const weights w = close_weights(5 * PANEL_ROWS, 512);
    scatter_tiny_values(w, 50);
    swiglu_linear_desc desc = describe(w, SWIGLU_F32);
    USE_THREADS(desc, THREE_THREADS);
    check_against_plain(desc, 12.9, 5);
}

TEST(backward_has_the_plain_layouts_bits) {
    enum { TOKENS = 5 };
    const weights w = close_weights(PATH_ROWS, 549);
    scatter_tiny_values(w, 200);
    const swiglu_linear_desc desc = describe(w, SWIGLU_F32);
    double bits = 0;
    swiglu_linear *linears[] = {create_linear(&desc), pack(desc, &bits)};
    assert_bits(bits, SWIGLU_F32, 12.5);
    const swiglu_batch batch = {
        .tokens = TOKENS, .x = random_floats(TOKENS * w.columns, 1), .threads = 1};
    const float *dy = random_floats(TOKENS * w.rows, 1);
    float *dx[] = {guarded_floats(TOKENS * w.columns), guarded_floats(TOKENS * w.columns)};
    for (size_t i = 0; i < 2; i++)
        assert_ok(swiglu_linear_backward(linears[i], &batch,
                                         &(swiglu_layer_grads){.dy = dy, .dx = dx[i]}));
    assert_same_bits(dx[1], dx[0], TOKENS * w.columns);
    swiglu_linear_destroy(linears[0]);
}

int main(void) {
    return RUN_TESTS(CASE(outputs_have_the_plain_layouts_bits), CASE(a_pruned_matrix_is_compressed),
                     CASE(widely_spread_values_are_packed_plainly),
                     CASE(one_value_that_is_no_bf16_keeps_the_whole_type),
                     CASE(every_finite_bit_pattern_comes_back),
                     CASE(infinities_and_nans_stay_in_their_rows), CASE(threads_change_no_output),
                     CASE(backward_has_the_plain_layouts_bits));
}
