/* The planner's choices. They change no packed layer's bits, so no other test would notice a bad
 * one. Each instruction set is stood in for by tables of its own, so all run on any CPU. */
#include "gemm/plan.h"
#include "support/support.h"

static void no_kernel(const slice_product *product, prefetcher *ahead) {
    (void)product;
    (void)ahead;
}

static bool has_codes_of_a_byte(const format *weights) { return weights->reach > NARROW_REACH; }

#define HAS(kernel) .of[kernel] = no_kernel

static const products by_f32[TYPE_COUNT] = {
    [INDEX_F32] = {.are_built = true, HAS(FLOAT_ROWS), HAS(FLOAT_TILES)},
    [INDEX_F16] = {.are_built = true, HAS(FLOAT_ROWS), HAS(FLOAT_TILES), HAS(WIDENED_TILES)},
    [INDEX_BF16] = {.are_built = true, HAS(COMPRESSED_TILES), HAS(FLOAT_TILES)},
    [INDEX_Q4_0] = {.are_built = true, HAS(DECODED_TILES), HAS(WIDENED_TILES)}};

#define EVERY_INT8_KERNEL HAS(INT8_ROWS), HAS(INT8_ONE_TOKEN), HAS(INT8_HELD), HAS(INT8_TILES)

static const products by_int8[TYPE_COUNT] = {[INDEX_Q4_0] = {.are_built = true, EVERY_INT8_KERNEL},
                                             [INDEX_Q8_0] = {.are_built = true, EVERY_INT8_KERNEL},
                                             [INDEX_IQ2_S] = {.are_built = true, HAS(INT8_TILES)}};

static const products by_codebooks[TYPE_COUNT] = {
    [INDEX_IQ2_S] = {.are_built = true, HAS(INT8_ONE_TOKEN), HAS(INT8_TILES)}};

static const int8_inputs inputs = {.has_wide_codes = has_codes_of_a_byte};
static const product_table base = {.by[BY_F32] = by_f32, .by[BY_INT8] = by_int8, .int8 = &inputs};
static const product_table codebooks = {.by[BY_INT8] = by_codebooks};

static const table_stack plain = {.top = &base};
static const table_stack extended = {.top = &codebooks, .below = &plain};

static void use_tables(const table_stack *tables) {
    static isa level;
    level = (isa){.tables = tables};
    swiglu_chosen_isa = &level;
}

typedef enum storage { BORROWED, PACKED, COMPRESSED } storage;

typedef struct planned {
    const format *format;
    storage storage;
    bool rounds;
    size_t tokens;
    size_t cut_tokens; /* of those, the ones that this task has. 0 is all */
    size_t rows;       /* 0 is a panel */
} planned;

static product_plan plan_of(planned p, size_t tuning_row) {
    const operand matrix = {.format = *p.format,
                            .rows = or_default(p.rows, PANEL),
                            .depth = 2048,
                            .packed = p.storage != BORROWED,
                            .compressed = p.storage == COMPRESSED};
    const input in = {.tokens = p.tokens,
                      .arithmetic =
                          p.rounds ? swiglu_rounding_arithmetic(p.format) : &swiglu_f32_arithmetic};
    return swiglu_choose_plan(&(panel_product){.weights = whole_rows(&matrix, 0, PANEL),
                                               .in = in,
                                               .tokens = or_default(p.cut_tokens, p.tokens)},
                              &tunings[tuning_row]);
}

#define assert_kernel(row, expected, ...)                                                          \
    assert_string_equal(swiglu_kernels[plan_of((planned){__VA_ARGS__}, row).kernel].name, expected)

TEST(int8_kernels_follow_the_batch) {
    use_tables(&plain);
    assert_kernel(AVX2_TUNING, "int8 one token", &format_Q4_0, PACKED, .rounds = true, .tokens = 1);
    assert_kernel(AVX2_TUNING, "int8 held", &format_Q4_0, PACKED, .rounds = true, .tokens = 3);
    assert_kernel(AVX2_TUNING, "int8 tiles", &format_Q4_0, PACKED, .rounds = true, .tokens = 8);
    assert_kernel(AVX2_TUNING, "int8 held", &format_Q8_0, PACKED, .rounds = true, .tokens = 7);
    assert_kernel(AVX512_VNNI_TUNING, "int8 held", &format_Q4_0, PACKED, .rounds = true,
                  .tokens = 64);
    assert_kernel(AVX512_VNNI_TUNING, "int8 tiles", &format_Q4_0, PACKED, .rounds = true,
                  .tokens = 256);
    assert_kernel(AVX2_TUNING, "int8 tiles", &format_Q4_0, PACKED, .rounds = true, .tokens = 2,
                  .rows = STRIP);
}

TEST(float_kernels_follow_the_batch) {
    use_tables(&plain);
    assert_kernel(AVX2_TUNING, "float tiles", &format_F32, PACKED, .tokens = 1);
    assert_kernel(AVX2_TUNING, "float tiles", &format_F32, PACKED, .tokens = 256);
    assert_kernel(AVX2_TUNING, "float tiles", &format_F16, PACKED, .tokens = 23);
    assert_kernel(AVX2_TUNING, "widened tiles", &format_F16, PACKED, .tokens = 24);
    assert_kernel(AVX2_TUNING, "compressed tiles", &format_BF16, COMPRESSED, .tokens = 4);
    assert_kernel(AVX2_TUNING, "float tiles", &format_BF16, COMPRESSED, .tokens = 5);
    assert_kernel(AVX2_TUNING, "float tiles", &format_BF16, PACKED, .tokens = 4);
    assert_kernel(AVX2_TUNING, "decoded tiles", &format_Q4_0, PACKED, .tokens = 5);
    assert_kernel(AVX2_TUNING, "widened tiles", &format_Q4_0, PACKED, .tokens = 6);
}

/* They add up in an order of their own, so a task's share of a long batch must not get them. */
TEST(row_kernels_take_only_a_whole_short_batch_on_borrowed_weights) {
    use_tables(&plain);
    assert_kernel(AVX2_TUNING, "float rows", &format_F16, BORROWED, .tokens = 4);
    assert_kernel(AVX2_TUNING, "float tiles", &format_F16, BORROWED, .tokens = 5);
    assert_kernel(AVX2_TUNING, "float tiles", &format_F16, BORROWED, .tokens = 64, .cut_tokens = 2);
    assert_kernel(AVX2_TUNING, "int8 rows", &format_Q4_0, BORROWED, .rounds = true, .tokens = 1);
    assert_kernel(AVX512_VNNI_TUNING, "int8 rows", &format_Q8_0, BORROWED, .rounds = true,
                  .tokens = 4);
    assert_kernel(AVX512_VNNI_TUNING, "int8 held", &format_Q4_0, BORROWED, .rounds = true,
                  .tokens = 4);
}

TEST(an_extension_adds_to_the_table_below_it) {
    use_tables(&plain);
    assert_kernel(AVX2_TUNING, "int8 tiles", &format_IQ2_S, PACKED, .rounds = true, .tokens = 1);
    use_tables(&extended);
    assert_kernel(AVX2_TUNING, "int8 one token", &format_IQ2_S, PACKED, .rounds = true,
                  .tokens = 1);
    assert_kernel(AVX2_TUNING, "int8 held", &format_Q4_0, PACKED, .rounds = true, .tokens = 2);
    assert_kernel(AVX2_TUNING, "float tiles", &format_F32, PACKED, .tokens = 1);
}

TEST(only_zen_4_reads_one_strip_at_a_time_and_prefetches_into_l2) {
    use_tables(&plain);
    const planned one_token = {&format_Q4_0, PACKED, .rounds = true, .tokens = 1};
    const product_plan usual = plan_of(one_token, AVX512_VNNI_TUNING);
    const product_plan zen_4 = plan_of(one_token, AVX512_ZEN_4_TUNING);
    assert_true(usual.height == PANEL && usual.level == INTO_L1 && usual.lead > 0);
    assert_true(zen_4.height == STRIP && zen_4.level == INTO_L2 && zen_4.lead > usual.lead);
    const planned widened = {&format_Q4_0, PACKED, .tokens = 1};
    assert_int_equal(plan_of(widened, AVX512_ZEN_4_TUNING).level, INTO_L1);
}

static const char *mixed_choice(const format *weights, size_t tokens) {
    const arithmetic_options options = swiglu_mixed_options(weights, &swiglu_f32_arithmetic);
    return swiglu_choose_arithmetic(options, tokens)->name;
}

TEST(mixed_precision_rounds_only_where_that_gains) {
    static const products by_pairs[TYPE_COUNT] = {
        [INDEX_F16] = {.are_built = true, HAS(WIDENED_TILES)}};
    static const products by_amx[TYPE_COUNT] = {[INDEX_F16] = {.are_built = true, HAS(AMX_TILES)},
                                                [INDEX_Q4_0] = {.are_built = true, HAS(AMX_TILES)}};
    static const product_table pairs = {.by[BY_BF16_PAIRS] = by_pairs},
                               amx = {.by[BY_AMX] = by_amx};
    static const table_stack with_pairs = {.top = &pairs, .below = &plain};
    static const table_stack with_amx = {.top = &amx, .below = &plain};
    swiglu_chosen_tuning = &tunings[AVX512_VNNI_TUNING];
    use_tables(&plain);
    assert_string_equal(mixed_choice(&format_F16, 256), "f32");
    assert_string_equal(mixed_choice(&format_Q4_0, 1), "int8");
    use_tables(&with_pairs);
    assert_string_equal(mixed_choice(&format_F16, 7), "f32");
    assert_string_equal(mixed_choice(&format_F16, 8), "bf16 pairs");
    assert_string_equal(mixed_choice(&format_Q4_0, 256), "int8");
    use_tables(&with_amx);
    swiglu_amx_verdict = AMX_WORKS;
    assert_string_equal(mixed_choice(&format_F16, 8), "AMX");
    assert_string_equal(mixed_choice(&format_Q4_0, 15), "int8");
    assert_string_equal(mixed_choice(&format_Q4_0, 16), "AMX");
    swiglu_amx_verdict = AMX_UNUSABLE;
    assert_string_equal(mixed_choice(&format_Q4_0, 16), "int8");
}

int main(void) {
    return RUN_TESTS(CASE(int8_kernels_follow_the_batch), CASE(float_kernels_follow_the_batch),
                     CASE(row_kernels_take_only_a_whole_short_batch_on_borrowed_weights),
                     CASE(an_extension_adds_to_the_table_below_it),
                     CASE(only_zen_4_reads_one_strip_at_a_time_and_prefetches_into_l2),
                     CASE(mixed_precision_rounds_only_where_that_gains));
}
