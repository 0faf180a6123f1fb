#include "support/cases.h"

static table with_squares(const float *sums, table values) {
    return sum_of(column_sums(multiplied(values, values)), table_of(sums, 1, values.columns, 0));
}

static void check_calibration(const layer_case *c, bool wants_input, bool wants_hidden) {
    describe_case("%s, form %d, pack %d, %zu tokens", type_name(c->up), c->config.form,
                  c->mode.pack, c->batch.tokens);
    const size_t d = c->config.d_model, h = c->config.d_hidden, out = output_width(&c->config);
    const swiglu_layer_desc desc = random_layer_desc(c);
    swiglu_layer *layer = create_layer(&c->config, &desc);
    swiglu_batch batch = random_batch(&c->batch, d, out);
    const forward_pass pass =
        layer_reference(&c->config, &desc, table_of(batch.x, batch.tokens, d, batch.x_stride));
    float *input = random_floats(d, 1), *hidden = random_floats(h, 1);
    const table input_after = with_squares(input, pass.x);
    const table hidden_after = with_squares(hidden, pass.hidden);

    assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);
    const swiglu_importance importance = {wants_input ? input : NULL, wants_hidden ? hidden : NULL};
    assert_ok(swiglu_layer_calibrate(layer, &batch, &importance));
    assert_matches(batch.y, batch.y_stride, pass.y);
    if (wants_input) assert_matches(input, 0, input_after);
    if (wants_hidden) assert_matches(hidden, 0, hidden_after);
    swiglu_layer_destroy(layer);
    release_guarded();
}

TEST(it_adds_the_squares_of_both_inputs) {
    const size_t tokens[] = {0, 1, 7, 530};
    for (size_t i = 0; i < 16; i++) {
        layer_case c = uniform_layer(i % 3 ? SWIGLU_F32 : SWIGLU_Q4_0, 21, 37, mode_number(i % 2));
        c.config.form = i & 2 ? SWIGLU_PLAIN : SWIGLU_GATED;
        c.normalize = random_flag();
        c.batch = (batch_case){.tokens = tokens[i / 4],
                               .padding = i % 3,
                               .in_place = random_flag(),
                               .threads = i % THREADINGS};
        check_calibration(&c, true, true);
    }
}

TEST(each_sum_is_optional) {
    layer_case c = uniform_layer(SWIGLU_F16, 40, 70, mode_number(0));
    c.batch.tokens = 5;
    check_calibration(&c, true, false);
    check_calibration(&c, false, true);
    c.config.form = SWIGLU_GATED_UNIT;
    check_calibration(&c, true, false);
}

int main(void) {
    return RUN_TESTS(CASE(it_adds_the_squares_of_both_inputs), CASE(each_sum_is_optional));
}
