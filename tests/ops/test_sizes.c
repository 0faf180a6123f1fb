#include "support/cases.h"

TEST(hidden_dim_gives_published_sizes) {
    assert_int_equal(swiglu_hidden_dim(4096, 256, 0), 11008);
    assert_int_equal(swiglu_hidden_dim(4096, 1024, 1.3), 14336);
    assert_int_equal(swiglu_hidden_dim(8192, 4096, 1.3), 28672);
    assert_int_equal(swiglu_hidden_dim(2048, 256, 1.5), 8192);
    assert_int_equal(swiglu_hidden_dim(64, 4, 0), 172);
    assert_int_equal(swiglu_hidden_dim(1024, 1, 1.3), 3549); /* a float multiplier gives 3548 */
    assert_int_equal(swiglu_hidden_dim(576, 0, 0), 1536);
    assert_int_equal(swiglu_hidden_dim(1, 0, 0), 128);
}

TEST(hidden_dim_is_zero_for_bad_arguments) {
    assert_int_equal(swiglu_hidden_dim(0, 128, 0), 0);
    assert_int_equal(swiglu_hidden_dim(64, 128, -1), 0);
    assert_int_equal(swiglu_hidden_dim(64, 128, NAN), 0);
    assert_int_equal(swiglu_hidden_dim(64, 128, INFINITY), 0);
    assert_int_equal(swiglu_hidden_dim(64, 128, 1e30), 0);
    assert_int_equal(swiglu_hidden_dim(64, 128, 1e-9), 0);
    assert_int_equal(swiglu_hidden_dim(SIZE_MAX / 2, 1, 0), 0);
    assert_int_equal(swiglu_hidden_dim(SIZE_MAX / 16, SIZE_MAX / 2 + 2, 4), 0);
}

TEST(counts_follow_the_form) {
    const size_t d = 576, h = 1536, tokens = 100;
    const struct {
        swiglu_form form;
        size_t matrices, biases, kept_tensors;
    } forms[] = {{SWIGLU_GATED, 3, 2 * h + d, 2},
                 {SWIGLU_PLAIN, 2, h + d, 1},
                 {SWIGLU_GATED_UNIT, 2, 2 * h, 2}};
    for (size_t i = 0; i < COUNT(forms); i++) {
        const swiglu_config config = {.d_model = d, .d_hidden = h, .form = forms[i].form};
        swiglu_counts counts;
        size_t saved = 0;
        assert_ok(swiglu_count(&config, tokens, &counts));
        assert_ok(swiglu_saved_bytes(&config, tokens, &saved));
        assert_int_equal(counts.parameters, forms[i].matrices * d * h);
        assert_int_equal(counts.bias_parameters, forms[i].biases);
        assert_int_equal(counts.forward_flops, 2 * tokens * counts.parameters);
        assert_int_equal(counts.backward_flops, 4 * tokens * counts.parameters);
        assert_int_equal(counts.activation_bytes, forms[i].kept_tensors * tokens * h * 4);
        assert_int_equal(saved, counts.activation_bytes);
    }
}

TEST(counts_that_overflow_are_refused) {
    swiglu_counts *counts = guarded(sizeof *counts);
    size_t *bytes = guarded(sizeof *bytes);
    const swiglu_config huge = {.d_model = (size_t)1 << 40, .d_hidden = (size_t)1 << 40};
    const swiglu_config config = {.d_model = 4096, .d_hidden = 4096};
    assert_refused(swiglu_count(&huge, 1, counts), SWIGLU_ERROR_TOO_LARGE, "1099511627776");
    assert_refused(swiglu_count(&config, (size_t)1 << 40, counts), SWIGLU_ERROR_TOO_LARGE,
                   "1099511627776");
    assert_refused(swiglu_saved_bytes(&config, (size_t)1 << 60, bytes), SWIGLU_ERROR_TOO_LARGE,
                   "1152921504606846976");
    assert_refused(swiglu_count(NULL, 1, counts), SWIGLU_ERROR_ARGUMENT, "config");
    assert_refused(swiglu_count(&config, 1, NULL), SWIGLU_ERROR_ARGUMENT, "counts");
    assert_refused(swiglu_saved_bytes(&config, 1, NULL), SWIGLU_ERROR_ARGUMENT, "bytes");
}

TEST(types_are_described_as_in_gguf) {
    const struct {
        const char *name;
        size_t id, length, bytes;
        bool encodable;
    } known[] = {{"F32", 0, 1, 4, true},          {"F16", 1, 1, 2, true},
                 {"Q4_0", 2, 32, 18, true},       {"Q4_1", 3, 32, 20, false},
                 {"Q5_0", 6, 32, 22, false},      {"Q5_1", 7, 32, 24, false},
                 {"Q8_0", 8, 32, 34, true},       {"Q4_K", 12, 256, 144, true},
                 {"Q5_K", 13, 256, 176, false},   {"Q6_K", 14, 256, 210, false},
                 {"BF16", 30, 1, 2, true},        {"MXFP4", 39, 32, 17, false},
                 {"Q2_K", 10, 256, 84, false},    {"Q3_K", 11, 256, 110, false},
                 {"IQ2_XXS", 16, 256, 66, false}, {"IQ2_XS", 17, 256, 74, false},
                 {"IQ3_XXS", 18, 256, 98, false}, {"IQ1_S", 19, 256, 50, false},
                 {"IQ4_NL", 20, 32, 18, false},   {"IQ3_S", 21, 256, 110, false},
                 {"IQ2_S", 22, 256, 82, false},   {"IQ4_XS", 23, 256, 136, false},
                 {"IQ1_M", 29, 256, 56, false},   {"TQ1_0", 34, 256, 54, false},
                 {"TQ2_0", 35, 256, 66, false},   {"NVFP4", 40, 64, 36, false},
                 {"Q1_0", 41, 128, 18, false},    {"Q2_0", 42, 64, 18, false},
                 {"F8_E4M3", 43, 1, 1, false}};
    for (size_t i = 0; i < COUNT(known); i++) {
        const swiglu_type type = (swiglu_type)known[i].id;
        const swiglu_type_info info = swiglu_describe_type(type);
        assert_string_equal(info.name, known[i].name);
#ifdef TESTS_DROP_TYPES
        if (!info.supported) {
            assert_refused(swiglu_row_bytes(type, 512, &(size_t){0}), SWIGLU_ERROR_UNSUPPORTED,
                           known[i].name);
            assert_non_null(strstr(swiglu_last_error(), "SWIGLU_TYPES"));
            continue;
        }
#endif
        assert_true(info.supported);
        assert_int_equal(info.encodable, known[i].encodable);
        assert_int_equal(info.block_length, known[i].length);
        assert_int_equal(info.block_bytes, known[i].bytes);
        assert_int_equal(row_bytes(type, 512), 512 / known[i].length * known[i].bytes);
    }
    assert_int_equal(row_bytes(SWIGLU_I8_GROUPED, 512), 512);
}

TEST(other_types_are_named_but_unsupported) {
    const swiglu_type_info q8_k = swiglu_describe_type((swiglu_type)15);
    assert_string_equal(q8_k.name, "Q8_K");
    assert_false(q8_k.supported || q8_k.encodable || q8_k.block_length || q8_k.block_bytes);
    const int unknown[] = {-1, 999, 1001, INT32_MAX};
    for (size_t i = 0; i < COUNT(unknown); i++) {
        assert_null(swiglu_describe_type((swiglu_type)unknown[i]).name);
        assert_false(swiglu_describe_type((swiglu_type)unknown[i]).supported);
    }
}

TEST(bad_rows_are_refused_by_name_and_number) {
    size_t *bytes = guarded(sizeof *bytes);
    assert_refused(swiglu_row_bytes(SWIGLU_Q4_K, 14464, bytes), SWIGLU_ERROR_ARGUMENT,
                   "Q4_K 14464 256");
    assert_refused(swiglu_row_bytes((swiglu_type)15, 256, bytes), SWIGLU_ERROR_UNSUPPORTED,
                   "Q8_K 15 convert F32");
    assert_refused(swiglu_row_bytes((swiglu_type)777, 256, bytes), SWIGLU_ERROR_UNSUPPORTED, "777");
    assert_refused(swiglu_row_bytes(SWIGLU_F32, SIZE_MAX / 2, bytes), SWIGLU_ERROR_TOO_LARGE,
                   "9223372036854775807");
    assert_refused(swiglu_row_bytes(SWIGLU_F32, 1, NULL), SWIGLU_ERROR_ARGUMENT, "bytes");
}

typedef swiglu_status (*workspace_query)(const swiglu_config *, const swiglu_batch *, size_t *);

static size_t asked(workspace_query query, const swiglu_config *config, swiglu_batch batch,
                    size_t tokens) {
    size_t bytes = 0;
    batch.tokens = tokens;
    assert_ok(query(config, &batch, &bytes));
    return bytes;
}

static void check_training_workspace(const swiglu_config *config, swiglu_batch batch) {
    const workspace_query forward = swiglu_forward_workspace_bytes;
    const workspace_query backward = swiglu_backward_workspace_bytes;
    swiglu_batch fewer_threads = batch;
    fewer_threads.threads--;
    for (size_t n = 1; n <= 512; n++) {
        assert_true(asked(forward, config, batch, n) >= asked(forward, config, batch, n - 1));
        assert_true(asked(backward, config, batch, n) >= asked(backward, config, batch, n - 1));
        assert_true(asked(backward, config, batch, n) >= asked(forward, config, batch, n));
        assert_true(asked(backward, config, batch, n) >= asked(backward, config, fewer_threads, n));
    }
    assert_int_equal(asked(forward, config, batch, 40960), asked(forward, config, batch, 512));
    assert_int_equal(asked(backward, config, batch, 40960), asked(backward, config, batch, 512));
}

TEST(a_training_workspace_serves_less_work_and_stops_growing) {
    float saved = 0;
    for (size_t g = 0; g < GEMMS; g++)
        for (swiglu_form form = 0; form <= SWIGLU_GATED_UNIT; form++) {
            const swiglu_config config = {
                .d_model = 576, .d_hidden = 1536, .form = form, .gemm = gemms[g]};
            swiglu_batch batch = {.threads = 3, .parallel_for = backwards_for};
            check_training_workspace(&config, batch);
            batch.saved = &saved;
            check_training_workspace(&config, batch);
        }
}

/* Only sized, so the data is never read. */
TEST(packing_real_shapes_adds_little) {
    const size_t shapes[][2] = {
        {576, 1536}, {896, 4864}, {1024, 3072}, {2880, 2880}, {4096, 14336}};
    const float *anywhere = guarded(0);
    for (size_t s = 0; s < COUNT(shapes); s++)
        for (size_t t = 0; t < TYPES; t++)
            for (size_t m = 1; m < modes_for(types[t]); m += 2) {
                const swiglu_config config =
                    uniform_layer(types[t], shapes[s][0], shapes[s][1], mode_number(m)).config;
                swiglu_matrix matrix = {.data = anywhere, .type = types[t]};
                size_t source = 3 * config.d_hidden * row_bytes(types[t], config.d_model),
                       bytes = 0;
                if (types[t] == SWIGLU_I8_GROUPED) {
                    matrix.scales = anywhere;
                    matrix.group_size = 64;
                    source += source / 64 * sizeof(float);
                }
                const swiglu_layer_desc desc = {.gate = matrix,
                                                .up = matrix,
                                                .down = matrix,
                                                .pack = true,
                                                .int8_activations = mode_number(m).rounds &&
                                                                    is_quantised(types[t])};
                assert_ok(swiglu_layer_bytes(&config, &desc, &bytes));
                assert_that(bytes * 100 <= source * (is_quantised(types[t]) ? 112 : 102),
                            "%s, %zu x %zu: %zu bytes become %zu", type_name(types[t]),
                            config.d_model, config.d_hidden, source, bytes);
            }
}

int main(void) {
    return RUN_TESTS(CASE(hidden_dim_gives_published_sizes),
                     CASE(hidden_dim_is_zero_for_bad_arguments), CASE(counts_follow_the_form),
                     CASE(counts_that_overflow_are_refused), CASE(types_are_described_as_in_gguf),
                     CASE(other_types_are_named_but_unsupported),
                     CASE(bad_rows_are_refused_by_name_and_number),
                     CASE(a_training_workspace_serves_less_work_and_stops_growing),
                     CASE(packing_real_shapes_adds_little));
}
