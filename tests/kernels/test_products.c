/* Every entry of the table of kernels, on every type and layout that it takes, against the plain
 * loops that define the products. No threshold has a say in what runs here. */
#include "forcing.h"
#include "plain_product.h"
#include "support/cases.h"

/* Each size of tile, and several whole tiles with some tokens left. */
static const size_t token_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 13, 19};
enum { MOST_TOKENS = 19, FEW_TOKENS = 4 };

typedef struct product_case {
    swiglu_linear_desc desc;
    const float *x;
    table reference; /* in double */
    float *plain, *y;
} product_case;

static float *plain_outputs(const swiglu_linear_desc *desc, const float *x, size_t tokens) {
    float *y = temporary(tokens * desc->d_out * sizeof *y);
    multiply_plainly(desc, &(swiglu_batch){.tokens = tokens, .x = x, .y = y});
    return y;
}

static bool run(const product_case *c, const swiglu_linear *linear, forced_plan plan,
                const float *x, size_t tokens) {
    const swiglu_linear_desc *d = &c->desc;
    describe_case("%s on %s, %zu x %zu, pack %d, rounds %d, by strips %d, %zu tokens",
                  kernel_name(plan.kernel), type_name(d->weight.type), d->d_out, d->d_in, d->pack,
                  d->int8_activations || d->bf16_activations, plan.by_strips, tokens);
    memset(c->y, 0xff, tokens * d->d_out * sizeof *c->y);
    return run_forced(plan, linear, &(swiglu_batch){tokens, x, c->y, .threads = 1});
}

/* The order of a sum cannot matter if it has one term. So each token keeps only 16 int8 inputs, or
 * one float, and the tokens go along the row. */
static void check_single_terms(const product_case *c, const swiglu_linear *linear,
                               forced_plan plan) {
    const size_t depth = c->desc.d_in, width = c->desc.int8_activations ? 16 : 1;
    const size_t step = c->desc.int8_activations ? 16 : 7, terms = (depth + step - 1) / step;
    float *x = temporary(terms * depth * sizeof *x);
    for (size_t t = 0; t < terms; t++)
        memcpy(x + t * (depth + step), c->x + t * step, width * sizeof *x);
    const float *expected = plain_outputs(&c->desc, x, terms);
    for (size_t first = 0, tokens = 0; first < terms; first += tokens) {
        tokens = terms - first < FEW_TOKENS ? 1 : 1 + tokens % FEW_TOKENS;
        assert_true(run(c, linear, plan, x + first * depth, tokens));
        for (size_t i = 0; i < tokens * c->desc.d_out; i++)
            assert_near(c->y[i], expected[first * c->desc.d_out + i], 0);
    }
}

static void check_kernel(const product_case *c, const swiglu_linear *linear, size_t kernel) {
    bool ran = false;
    for (size_t i = 0; i < COUNT(token_counts) + FEW_TOKENS; i++) {
        const size_t tokens = token_counts[i % COUNT(token_counts)];
        const forced_plan plan = {kernel, i >= COUNT(token_counts), .prefetches = random_flag()};
        if (!run(c, linear, plan, c->x, tokens)) {
            if (!ran) return;
            continue;
        }
        ran = true;
        table expected = c->reference;
        expected.rows = tokens;
        if (adds_in_its_own_order(kernel))
            assert_matches(c->y, 0, expected);
        else
            assert_same_bits(c->y, c->plain, tokens * c->desc.d_out);
    }
    if (adds_in_its_own_order(kernel))
        check_single_terms(c, linear, (forced_plan){.kernel = kernel});
}

static void check_layouts(product_case c) {
    for (int pack = 0; pack < 2; pack++) {
        c.desc.pack = pack;
        swiglu_linear *linear = create_linear(&c.desc);
        for (size_t kernel = 0; kernel < kernel_count(); kernel++) check_kernel(&c, linear, kernel);
        swiglu_linear_destroy(linear);
    }
}

/* With `alike`, the terms of a sum are equal, and so their errors add up. */
static void check_matrix(swiglu_matrix weight, size_t rows, size_t columns, const float *x,
                         bool alike) {
    for (int rounds = alike; rounds <= can_round(weight.type); rounds++) {
        product_case c = {{columns, rows, weight, .threads = 1,
                           .int8_activations = rounds && is_quantised(weight.type),
                           .bf16_activations = rounds && weight.type == SWIGLU_BF16},
                          .x = x,
                          .y = guarded_floats(MOST_TOKENS * rows)};
        const projection p = decoded(&weight, rows, columns, rounds);
        c.reference = reference_project(&p, table_of(x, MOST_TOKENS, columns, 0));
        c.plain = plain_outputs(&c.desc, x, MOST_TOKENS);
        describe_case("the definition on %s", type_name(weight.type));
        assert_matches(c.plain, 0, c.reference);
        if (switch_codebook_kernels(weight.type, false)) check_layouts(c);
        switch_codebook_kernels(weight.type, true);
        check_layouts(c);
    }
}

/* Panels of four, two and three strips, and depths that end within a slice, where blocks allow. */
TEST(every_kernel_gives_the_definitions_bits) {
    static const size_t shapes[][2] = {{PATH_ROWS, 291}, {2 * STRIP_ROWS + 3, 90}};
    for (size_t t = 0; t < TYPES; t++) {
        for (size_t i = 0; i < COUNT(shapes); i++) {
            const size_t rows = shapes[i][0], columns = whole_blocks(types[t], shapes[i][1]);
            const matrix_style style = {.bf16_values = i == 0 && types[t] == SWIGLU_BF16,
                                        .group_size = i == 0 ? 160 : 32};
            guard_side(i ? GUARD_BEFORE : GUARD_AFTER);
            check_matrix(random_matrix(types[t], rows, columns, style), rows, columns,
                         random_floats(MOST_TOKENS * columns, 1), false);
            release_guarded();
        }
        const char *missed = kernel_never_run(types[t]);
        assert_that(!missed, "%s never ran on %s", missed, type_name(types[t]));
    }
}

/* Rows of the largest or the least codes, times inputs of 127 or -127. */
TEST(no_kernel_saturates) {
    static const uint8_t fillings[] = {0x00, 0xff, 0x7f, 0x80, 0x77};
    enum { ROWS = 2 * STRIP_ROWS, COLUMNS = 256 };
    for (size_t t = FLOAT_TYPES; t < TYPES; t++) {
        swiglu_matrix weight = random_matrix(types[t], ROWS, COLUMNS, (matrix_style){0});
        const size_t bytes = row_bytes(types[t], COLUMNS);
        uint8_t *data = guarded(ROWS * bytes);
        uint64_t random = 1;
        for (size_t at = 0; at < ROWS * bytes; at += swiglu_describe_type(types[t]).block_bytes) {
            memset(data + at, fillings[at / bytes % COUNT(fillings)], bytes - at % bytes);
            put_scale(types[t], data + at, 0.1f, &random);
        }
        weight.data = data;
        float *x = guarded_floats(MOST_TOKENS * COLUMNS);
        for (size_t i = 0; i < MOST_TOKENS * COLUMNS; i++) x[i] = i / COLUMNS % 2 ? -1 : 1;
        check_matrix(weight, ROWS, COLUMNS, x, true);
        release_guarded();
    }
}

int main(void) {
    return RUN_TESTS(CASE(every_kernel_gives_the_definitions_bits), CASE(no_kernel_saturates));
}
