#include "plain_attention.h"

static float *attended(const swiglu_attention *a, swiglu_batch batch) {
    const size_t width = a->heads * stride_or(a->value_width, a->key_width);
    batch.y = guarded_rows(batch.tokens, width, batch.y_stride);
    assert_ok(swiglu_attend(a, &batch));
    return batch.y;
}

static float *checked(const swiglu_attention *a, swiglu_batch batch) {
    float *y = attended(a, batch);
    assert_matches(y, batch.y_stride, plain_attention(*a, &batch));
    return y;
}

static float *filled(size_t n, float value) {
    float *values = guarded_floats(n);
    for (size_t i = 0; i < n; i++) values[i] = value;
    return values;
}

static swiglu_attention in_f32(size_t heads, size_t cache_heads, size_t width, size_t rows) {
    return (swiglu_attention){.heads = heads,
                              .cache_heads = cache_heads,
                              .key_width = width,
                              .rows = rows,
                              .keys.data = random_floats(rows * cache_heads * width, 1),
                              .values.data = random_floats(rows * cache_heads * width, 1)};
}

static swiglu_batch queries_for(const swiglu_attention *a, size_t tokens) {
    return (swiglu_batch){.tokens = tokens,
                          .x = random_floats(tokens * a->heads * a->key_width, 4)};
}

/* A few queries lie along the vectors' lanes, and many across them. */
static const size_t both_methods[] = {1, 48};

/* ---- Every axis at once ---- */

static swiglu_type draw_type(size_t width) {
    static const swiglu_type common[] = {SWIGLU_F32, SWIGLU_F16, SWIGLU_BF16, SWIGLU_Q8_0,
                                         SWIGLU_Q4_0};
    const swiglu_type type = random_below(6) ? PICK(common) : types[random_below(TYPES)];
    const bool fits =
        is_supported(type) && type != SWIGLU_I8_GROUPED && whole_blocks(type, width) == width;
    return fits ? type : SWIGLU_F32;
}

/* Either each row holds every head, or each head has all its rows. */
static swiglu_matrix draw_cache(size_t rows, size_t heads, size_t width, size_t *head_stride) {
    const swiglu_type type = draw_type(width);
    const matrix_style style = {.padding = random_below(2) * 3};
    if (!rows) return (swiglu_matrix){.type = type};
    if (random_flag()) return random_matrix(type, rows, heads * width, style);
    const swiglu_matrix view = random_matrix(type, heads * rows, width, style);
    *head_stride = rows * stride_or(view.row_stride_bytes, row_bytes(type, width));
    return view;
}

/* Runs of hidden rows, of plain ones, and of biased ones, some longer than a block. */
static swiglu_matrix draw_mask(size_t tokens, size_t rows) {
    static const swiglu_type kinds[] = {SWIGLU_F32, SWIGLU_F16, SWIGLU_BF16};
    swiglu_type type = PICK(kinds);
    if (!is_supported(type)) type = SWIGLU_F32;
    const size_t size = row_bytes(type, 1), stride = (rows + random_below(2)) * size,
                 longest = random_flag() ? 5 : 200;
    const bool has_bias = random_flag();
    uint8_t *data = guarded((tokens - 1) * stride + rows * size);
    for (size_t i = 0, run = 0, kind = 0; i < tokens * rows; i++, run--) {
        if (!run) {
            run = 1 + random_below(longest);
            kind = random_below(2 + has_bias);
        }
        const float value = kind == 0 ? 0 : kind == 1 ? -INFINITY : random_float(3);
        uint8_t *to = data + i / rows * stride + i % rows * size;
        if (type == SWIGLU_F16)
            swiglu_f32_to_f16(1, &value, (uint16_t *)to);
        else
            put_float(type, to, value);
    }
    return (swiglu_matrix){.data = data, .type = type, .row_stride_bytes = stride};
}

static swiglu_attention draw_attention(size_t tokens) {
    static const size_t widths[] = {1, 7, 16, 32, 40, 64, 80, 96, 112, 256},
                        groups[] = {1, 2, 3, 4, 5, 7, 8, 16};
    static const size_t depths[] = {3, 70, 200, 700};
    swiglu_attention a = {
        .cache_heads = 1 + random_below(3), .key_width = PICK(widths), .causal = random_flag()};
    a.heads = a.cache_heads * PICK(groups);
    a.value_width = random_flag() ? 0 : PICK(widths);
    const size_t value_width = stride_or(a.value_width, a.key_width);
    const size_t affordable = 4000000 / (tokens * a.heads * (a.key_width + value_width + 20)),
                 deepest = PICK(depths);
    a.rows = random_below(1 + (deepest < affordable ? deepest : affordable));
    size_t stored = a.rows;
    if (a.rows && !random_below(4)) {
        int32_t *indices = guarded(a.rows * sizeof *indices);
        stored = 1 + random_below(2 * a.rows);
        for (size_t i = 0; i < a.rows; i++)
            indices[i] = random_below(8) ? (int32_t)random_below(stored) : -1;
        a.row_indices = indices;
    }
    a.keys = draw_cache(stored, a.cache_heads, a.key_width, &a.key_head_stride_bytes);
    a.values = draw_cache(stored, a.cache_heads, value_width, &a.value_head_stride_bytes);
    if (a.causal && random_flag()) a.window = 1 + random_below(150);
    if (a.rows && random_flag()) a.mask = draw_mask(tokens, a.rows);
    if (random_flag()) a.scale = 1 + random_float(0.5f);
    if (!random_below(3)) a.soft_cap = (const float[]){2, 50, 1e30f, 3e38f}[random_below(4)];
    if (!random_below(3)) a.sinks = random_floats(a.heads, 3);
    return a;
}

static void check_drawn_attention(void) {
    static const size_t batches[] = {1, 1, 2, 3, 6, 17, 60};
    const size_t tokens = PICK(batches);
    const swiglu_attention a = draw_attention(tokens);
    const size_t x_width = a.heads * a.key_width,
                 y_width = a.heads * stride_or(a.value_width, a.key_width),
                 padding = random_below(2) * 3;
    describe_case("%zu tokens, %zu heads on %zu, %zu and %zu wide, %zu rows of %s and %s", tokens,
                  a.heads, a.cache_heads, a.key_width, a.value_width, a.rows,
                  type_name(a.keys.type), type_name(a.values.type));
    swiglu_batch batch = {.tokens = tokens,
                          .x = random_rows(tokens, x_width, x_width + padding, 4),
                          .x_stride = x_width + padding,
                          .y_stride = y_width + padding,
                          .threads = 1};
    const float *alone = checked(&a, batch);

    USE_THREADS(batch, 1 + random_below(THREADINGS - 1));
    assert_ok(swiglu_attend_workspace_bytes(&a, &batch, &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);
    batch.y = x_width == y_width ? (float *)batch.x : guarded_rows(tokens, y_width, batch.y_stride);
    assert_ok(swiglu_attend(&a, &batch));
    assert_same_bits(batch.y, alone, floats_in_rows(tokens, y_width, batch.y_stride));
}

TEST(random_cases_match_the_definition_with_the_same_bits_on_any_threads) {
    for_each_seed(150, check_drawn_attention);
}

TEST(pytorch_agrees) {
    enum { TOKENS = 5, ROWS = 70, HEADS = 6, CACHE_HEADS = 2, KEY_WIDTH = 8, VALUE_WIDTH = 4 };
    FILE *fixture = open_fixture("attention");
    const swiglu_batch batch = {.tokens = TOKENS,
                                .x = next_floats(fixture, TOKENS * HEADS * KEY_WIDTH)};
    swiglu_attention a = {.heads = HEADS,
                          .cache_heads = CACHE_HEADS,
                          .key_width = KEY_WIDTH,
                          .value_width = VALUE_WIDTH,
                          .rows = ROWS,
                          .causal = true};
    a.keys.data = next_floats(fixture, ROWS * CACHE_HEADS * KEY_WIDTH);
    a.values.data = next_floats(fixture, ROWS * CACHE_HEADS * VALUE_WIDTH);
    a.mask.data = next_floats(fixture, TOKENS * ROWS);
    assert_matches(next_floats(fixture, TOKENS * HEADS * VALUE_WIDTH), 0,
                   plain_attention(a, &batch));
    close_fixture(fixture);
    checked(&a, batch);
}

/* ---- Inputs that break other implementations ---- */

TEST(a_token_that_sees_nothing_gives_zeros) {
    for (unsigned i = 0; i < 8; i++) {
        const size_t tokens = both_methods[i % 2];
        swiglu_attention a = in_f32(2, 1, 16, i & 2 ? 300 : 0);
        a.mask.data = a.rows ? filled(tokens * a.rows, -INFINITY) : NULL;
        a.sinks = i & 4 ? filled(2, 1) : NULL;
        assert_same_bits(attended(&a, queries_for(&a, tokens)), filled(tokens * 32, 0),
                         tokens * 32);
    }
}

/* The first 300 rows are stale. Row 400 is too, but the last token sees it, and only that one. */
TEST(hidden_rows_leave_no_trace) {
    enum { ROWS = 420, WIDTH = 16 };
    for (unsigned i = 0; i < 4; i++) {
        const size_t tokens = 1 + both_methods[i % 2];
        swiglu_attention a = in_f32(1, 1, WIDTH, ROWS);
        float *mask = filled(tokens * ROWS, 0);
        for (size_t row = 0; row < ROWS; row++) {
            if (row >= 300 && row != 400) continue;
            ((float *)a.keys.data)[row * WIDTH + 3] = ((float *)a.values.data)[row * WIDTH + 5] =
                i & 2 ? INFINITY : NAN;
            for (size_t t = 0; t < tokens - (row == 400); t++) mask[t * ROWS + row] = -INFINITY;
        }
        a.mask.data = mask;
        swiglu_batch batch = queries_for(&a, tokens);
        const float *y = attended(&a, batch);
        assert_false(isfinite(y[(tokens - 1) * WIDTH + 5]));
        batch.tokens--;
        assert_matches(guarded_copy(y, batch.tokens * WIDTH * sizeof *y), 0,
                       plain_attention(a, &batch));
    }
}

/* The scores are whole numbers, so their differences are exact. */
TEST(only_the_differences_of_large_scores_count) {
    enum { ROWS = 600 };
    for (unsigned i = 0; i < 4; i++) {
        const size_t tokens = both_methods[i % 2];
        swiglu_attention a = in_f32(1, 1, 1, ROWS);
        float *keys = (float *)a.keys.data;
        for (size_t row = 0; row < ROWS; row++) keys[row] = (float)row - (ROWS - 1);
        const swiglu_batch batch = {.tokens = tokens, .x = filled(tokens, 1)};
        const table expected = plain_attention(a, &batch);
        for (size_t row = 0; row < ROWS; row++) keys[row] += i & 2 ? 1e4f : -1e4f;
        assert_matches(attended(&a, batch), 0, expected);
    }
}

TEST(sums_do_not_drift_along_a_long_cache) {
    enum { ROWS = 65536, WIDTH = 16, F16_ONE = 0x3C00 };
    (void)row_bytes(SWIGLU_F16, 1);
    uint16_t *ones = guarded(ROWS * WIDTH * sizeof *ones);
    for (size_t i = 0; i < ROWS * WIDTH; i++) ones[i] = F16_ONE;
    const swiglu_matrix cache = {.data = ones, .type = SWIGLU_F16};
    const swiglu_attention a = {
        .heads = 1, .key_width = WIDTH, .rows = ROWS, .keys = cache, .values = cache};
    for (size_t tokens = 1; tokens <= 16; tokens += 15)
        assert_near(attended(&a, queries_for(&a, tokens))[3], 1, 1e-6);
}

TEST(a_sink_joins_the_denominator_once) {
    for (size_t rows = 1; rows < 2000; rows += 999) {
        const swiglu_attention a = {.heads = 1,
                                    .key_width = 1,
                                    .rows = rows,
                                    .keys.data = filled(rows, 0),
                                    .values.data = filled(rows, 1),
                                    .sinks = filled(1, 0)};
        assert_near(*attended(&a, queries_for(&a, 1)), (double)rows / (double)(rows + 1),
                    8 * ROUNDOFF);
    }
}

/* The first score is 50 tanh(2) - 1, and the sink equals it. Scores near 47 are 2^-18 apart. */
TEST(the_cap_comes_before_the_mask) {
    const swiglu_attention a = {.heads = 1,
                                .key_width = 1,
                                .rows = 1,
                                .keys.data = filled(1, 100),
                                .values.data = filled(1, 1),
                                .mask.data = filled(1, -1),
                                .soft_cap = 50,
                                .sinks = filled(1, 47.201379f)};
    assert_near(*attended(&a, (swiglu_batch){.tokens = 1, .x = filled(1, 1)}), 0.5, 0x1p-18);
}

/* With equal scores, a token gives the mean of the numbers of the rows that it sees. */
TEST(tokens_are_the_last_rows_and_a_window_ends_with_their_own) {
    float *numbers = guarded_floats(105);
    for (size_t row = 0; row < 105; row++) numbers[row] = (float)row;
    swiglu_attention a = {.heads = 1,
                          .key_width = 1,
                          .rows = 105,
                          .keys.data = filled(105, 0),
                          .values.data = numbers,
                          .causal = true};
    assert_near(*attended(&a, queries_for(&a, 5)), 50, 1e-4);
    a.rows = 11;
    a.window = 4;
    assert_near(*attended(&a, queries_for(&a, 1)), 8.5, 1e-5);
}

TEST(real_models_shapes) {
    static const size_t shapes[][4] = {
        {14, 2, 64, 64}, {15, 5, 64, 64}, {4, 4, 192, 128}, {128, 1, 576, 512}, {500, 500, 8, 8}};
    for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
        const size_t *shape = shapes[i / 2];
        swiglu_attention a = in_f32(shape[0], shape[1], shape[2], 40);
        a.value_width = shape[3]; /* and the values are a view of the keys */
        a.values = (swiglu_matrix){.data = a.keys.data,
                                   .row_stride_bytes = shape[1] * shape[2] * sizeof(float)};
        a.value_head_stride_bytes = shape[2] * sizeof(float);
        checked(&a, queries_for(&a, i % 2 ? 4 : 1));
    }
}

TEST(one_token_uses_every_thread_and_the_workspace_does_not_follow_the_cache) {
    swiglu_attention a = in_f32(8, 1, 64, 1024);
    swiglu_batch batch = queries_for(&a, 1);
    USE_THREADS(batch, POOL_OF_FOUR);
    (void)pool_most_tasks(shared_pool());
    checked(&a, batch);
    assert_int_equal(pool_most_tasks(shared_pool()), 4);
    size_t bytes[2];
    for (size_t i = 0; i < 2; i++) {
        a.rows = i ? 131072 : 1;
        batch.tokens = i ? 100000 : 512;
        assert_ok(swiglu_attend_workspace_bytes(&a, &batch, &bytes[i]));
    }
    assert_int_equal(bytes[0], bytes[1]);
}

int main(void) {
    return RUN_TESTS(
        CASE(random_cases_match_the_definition_with_the_same_bits_on_any_threads),
        CASE(pytorch_agrees), CASE(a_token_that_sees_nothing_gives_zeros),
        CASE(hidden_rows_leave_no_trace), CASE(only_the_differences_of_large_scores_count),
        CASE(sums_do_not_drift_along_a_long_cache), CASE(a_sink_joins_the_denominator_once),
        CASE(the_cap_comes_before_the_mask),
        CASE(tokens_are_the_last_rows_and_a_window_ends_with_their_own), CASE(real_models_shapes),
        CASE(one_token_uses_every_thread_and_the_workspace_does_not_follow_the_cache));
}
