/* Backward through frozen weights under mixed precision. */
#include "support/adapter_case.h"

/* Enough for AMX to take any type, with a ragged end. */
enum { LONG_BATCH = 19 };

typedef struct frozen_matrix {
    swiglu_matrix view;
    size_t rows, columns;
    swiglu_linear *linear;
} frozen_matrix;

static frozen_matrix freeze(swiglu_matrix view, size_t rows, size_t columns, bool pack) {
    swiglu_linear_desc desc = {.d_in = columns, .d_out = rows, .weight = view, .pack = pack};
    assert_ok(swiglu_linear_bytes(&desc, &desc.memory_bytes));
    desc.memory = guarded(desc.memory_bytes);
    return (frozen_matrix){
        .view = view, .rows = rows, .columns = columns, .linear = create_linear(&desc)};
}

static frozen_matrix random_frozen(swiglu_type type, size_t rows, size_t columns, bool pack) {
    columns = whole_blocks(type, columns);
    return freeze(random_matrix(type, rows, columns, (matrix_style){0}), rows, columns, pack);
}

/* The workspace is full of NaNs, and ends at a guard page. */
static float *dx_of(const frozen_matrix *m, const float *dy, swiglu_batch batch) {
    float *dx = guarded_floats(batch.tokens * m->columns);
    batch.x = guarded_floats(batch.tokens * m->columns);
    batch.threads = batch.threads ? batch.threads : 1;
    assert_ok(swiglu_linear_backward_workspace_bytes(m->linear, &batch, &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);
    assert_ok(swiglu_linear_backward(m->linear, &batch, &(swiglu_layer_grads){.dy = dy, .dx = dx}));
    return dx;
}

static float *mixed_dx(const frozen_matrix *m, const float *dy, size_t tokens) {
    return dx_of(m, dy, (swiglu_batch){.tokens = tokens, .mixed_precision = true});
}

static table expected_dx(const frozen_matrix *m, const float *dy, size_t tokens) {
    projection p = decoded(&m->view, m->rows, m->columns, false);
    table (*const round)(table) = is_quantised(m->view.type) ? rounded_going_back : rounded_to_bf16;
    return product(round(table_of(dy, tokens, m->rows, 0)), round(transposed(p.weight)));
}

static void check_dx(const frozen_matrix *m, size_t tokens) {
    describe_case("%s, %zu x %zu, %zu tokens", type_name(m->view.type), m->rows, m->columns,
                  tokens);
    const float *dy = random_floats(tokens * m->rows, 1);
    const float *mixed = mixed_dx(m, dy, tokens);
    const float *exact = dx_of(m, dy, (swiglu_batch){.tokens = tokens});
    const size_t n = tokens * m->columns;
    if (is_quantised(m->view.type) || (isa_multiplies_bf16() && tokens == LONG_BATCH)) {
        assert_matches(mixed, 0, expected_dx(m, dy, tokens));
        assert_memory_not_equal(mixed, exact, n * sizeof(float));
    } else {
        assert_same_bits(mixed, exact, n);
    }
    release_guarded();
}

/* Two parts of rows, of which the second lacks a strip. */
TEST(every_type_is_rounded_only_where_that_gains) {
    for (size_t i = 0; i < 2 * TYPES; i++) {
        const frozen_matrix m = random_frozen(types[i / 2], 37, 33, i % 2);
        check_dx(&m, (i + i / 2) % 2 ? LONG_BATCH : 2);
    }
}

TEST(blocks_add_up_in_both_directions) {
    static const swiglu_type some[] = {SWIGLU_Q4_0, SWIGLU_BF16};
    static const size_t shapes[][2] = {{1, 1}, {531, 70}, {18, 323}, {64, 64}};
    for (size_t i = 0; i < COUNT(some) * COUNT(shapes); i++) {
        guard_side(i % 3 ? GUARD_AFTER : GUARD_BEFORE);
        const frozen_matrix m =
            random_frozen(some[i % 2], shapes[i / 2][0], shapes[i / 2][1], i / 4);
        check_dx(&m, LONG_BATCH);
    }
}

/* A power of two changes no digit, so the relative error is the very same. These are near 1e-20 and
 * 1e20. */
TEST(the_size_of_dy_changes_no_digit) {
    enum { ROWS = 70, COLUMNS = 32, N = LONG_BATCH * ROWS };
    const frozen_matrix m = random_frozen(SWIGLU_Q8_0, ROWS, COLUMNS, true);
    const float *dy = random_floats(N, 1);
    const float *plain = mixed_dx(&m, dy, LONG_BATCH);
    for (int exponent = -66; exponent <= 66; exponent += 132) {
        float *resized = guarded_floats(N);
        for (size_t i = 0; i < N; i++) resized[i] = ldexpf(dy[i], exponent);
        float *dx = mixed_dx(&m, resized, LONG_BATCH);
        for (size_t i = 0; i < LONG_BATCH * COLUMNS; i++) dx[i] = ldexpf(dx[i], -exponent);
        assert_same_bits(dx, plain, LONG_BATCH * COLUMNS);
    }
}

TEST(an_outlier_harms_no_other_token) {
    enum { ROWS = 70, COLUMNS = 32 };
    const frozen_matrix m = random_frozen(SWIGLU_Q4_0, ROWS, COLUMNS, false);
    float *dy = random_floats(LONG_BATCH * ROWS, 1);
    const float *clean = mixed_dx(&m, dy, LONG_BATCH);
    const float outliers[] = {1e30f, INFINITY, NAN};
    for (size_t i = 0; i < COUNT(outliers); i++) {
        dy[ROWS - 1] = outliers[i];
        const float *dx = mixed_dx(&m, dy, LONG_BATCH);
        assert_same_bits(dx + COLUMNS, clean + COLUMNS, (LONG_BATCH - 1) * COLUMNS);
        for (size_t c = 0; c < COLUMNS; c++) assert_true(!isfinite(dx[c]) == (i > 0));
    }
}

enum { SIDE = 32 };

static frozen_matrix square_of(const int8_t *codes, float scale) {
    float *scales = guarded_floats(SIDE);
    for (size_t i = 0; i < SIDE; i++) scales[i] = scale;
    (void)row_bytes(SWIGLU_I8_GROUPED, SIDE); /* which skips the test in a build without them */
    return freeze(
        (swiglu_matrix){
            .data = codes, .type = SWIGLU_I8_GROUPED, .scales = scales, .group_size = SIDE},
        SIDE, SIDE, false);
}

/* Column c and token c have the same pattern of -1, 0 and 1, which fills 16-bit sums as far as any
 * values can: long runs, lone pairs, and signs that alternate. Each side is off by at most 1 / 108
 * of its largest value. The weights are also so large, or so small, that their squares are not. */
TEST(no_sum_overflows_at_the_worst_values) {
    int8_t *codes = guarded(SIDE * SIDE);
    float *dy = guarded_floats(SIDE * SIDE);
    for (size_t c = 0; c < SIDE; c++)
        for (size_t row = 0; row < SIDE; row++) {
            const size_t length = (size_t)2 << c % 4, first = c / 4 % 2 * (SIDE - length);
            const int sign = (c & 8 && row % 2) != (c >= 16) ? -1 : 1;
            dy[c * SIDE + row] = row - first < length ? (float)sign : 0;
            codes[row * SIDE + c] = (int8_t)(127 * dy[c * SIDE + row]);
        }
    for (int exponent = -100; exponent <= 100; exponent += 100) {
        const frozen_matrix m = square_of(codes, ldexpf(1, exponent));
        const float *dx = mixed_dx(&m, dy, SIDE);
        for (size_t i = 0; i < SIDE * SIDE; i++) {
            double sum = 0, size = 0;
            for (size_t row = 0; row < SIDE; row++) {
                const double term =
                    dy[i / SIDE * SIDE + row] * (double)codes[row * SIDE + i % SIDE];
                sum += term;
                size += fabs(term);
            }
            assert_near(ldexp(dx[i], -exponent), sum, size * 2 / 108);
        }
    }
    const frozen_matrix spoilt = square_of(codes, NAN);
    assert_true(isnan(mixed_dx(&spoilt, dy, 1)[0]));
}

/* Many threads cut the tokens as well as the columns. */
TEST(threads_change_no_bit) {
    enum { ROWS = 20, COLUMNS = 288, TOKENS = 70 };
    const frozen_matrix m = random_frozen(SWIGLU_Q4_0, ROWS, COLUMNS, true);
    const float *dy = random_floats(TOKENS * ROWS, 1);
    const float *alone = mixed_dx(&m, dy, TOKENS);
    for (threading how = ONE_THREAD; how < THREADINGS; how++) {
        swiglu_batch batch = {.tokens = TOKENS, .mixed_precision = true};
        USE_THREADS(batch, how);
        assert_same_bits(dx_of(&m, dy, batch), alone, TOKENS * COLUMNS);
    }
}

/* A linear layer's adapter sees dy and x themselves. */
TEST(an_adapter_stays_in_f32) {
    enum { ROWS = 40, COLUMNS = 32, RANK = 3 };
    const swiglu_config config = {.d_model = COLUMNS, .d_hidden = ROWS, .form = SWIGLU_PROJECTION};
    const frozen_matrix m = random_frozen(SWIGLU_Q8_0, ROWS, COLUMNS, true);
    const swiglu_adapters adapters = random_adapters(&config, (ranks){.up = RANK});
    swiglu_batch batch = random_batch(&(batch_case){.tokens = LONG_BATCH}, COLUMNS, ROWS);
    batch.adapters = &adapters;
    const swiglu_layer_grads exact = new_layer_grads(&config, &batch);
    swiglu_layer_grads mixed = new_layer_grads(&config, &batch);
    mixed.dy = exact.dy;
    assert_ok(swiglu_linear_backward(m.linear, &batch, &exact));
    batch.mixed_precision = true;
    assert_ok(swiglu_linear_backward(m.linear, &batch, &mixed));
    assert_same_bits(mixed.up.a, exact.up.a, RANK * COLUMNS);
    assert_same_bits(mixed.up.b, exact.up.b, RANK * ROWS);
}

TEST(layers_match_the_reference) {
    for (size_t i = 0; i < 8; i++) {
        adapted_case c = {.layer = uniform_layer(SWIGLU_Q8_0, 32, 64, mode_number(i / 2)),
                          .ranks = {2, 3, 4},
                          .saves = i / 4,
                          .accumulate_dx = i % 3 == 0};
        c.layer.config.form = (swiglu_form)(i % 4);
        c.layer.gate = SWIGLU_F32;
        c.layer.normalize = i % 3 == 1;
        c.layer.batch = (batch_case){.tokens = i % 3 ? LONG_BATCH : 3,
                                     .padding = i % 2,
                                     .scale = -1.5f,
                                     .workspace = true,
                                     .mixed_precision = true};
        check_adapted(&c);
    }
}

int main(void) {
    return RUN_TESTS(CASE(every_type_is_rounded_only_where_that_gains),
                     CASE(blocks_add_up_in_both_directions), CASE(the_size_of_dy_changes_no_digit),
                     CASE(an_outlier_harms_no_other_token),
                     CASE(no_sum_overflows_at_the_worst_values), CASE(threads_change_no_bit),
                     CASE(an_adapter_stays_in_f32), CASE(layers_match_the_reference));
}
