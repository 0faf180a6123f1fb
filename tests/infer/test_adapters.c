/* Forward and backward with adapters, against the double reference. */
#include "support/adapter_case.h"

static adapted_case linear_of(swiglu_type type, size_t d_in, size_t d_out, size_t rank,
                              size_t tokens) {
    return (adapted_case){.layer = {.config = {.d_model = whole_blocks(type, d_in),
                                               .d_hidden = d_out,
                                               .form = SWIGLU_PROJECTION},
                                    .up = type,
                                    .batch = {.tokens = tokens, .workspace = true}},
                          .ranks.up = rank};
}

/* More than a slice of columns, and a whole strip of rows with a short one after it. */
TEST(every_type_goes_both_ways_borrowed_and_packed) {
    for (size_t t = 0; t < TYPES; t++)
        for (size_t pack = 0; pack < 2; pack++) {
            adapted_case c = linear_of(types[t], 259, 19, 3, 2);
            c.layer.mode = (layer_mode){pack, can_round(types[t]) && (t + pack) % 2};
            c.layer.style = (matrix_style){.padding = t % 2, .transposed = pack && t % 2};
            check_adapted(&c);
        }
}

TEST(products_cross_every_kind_of_boundary) {
    static const struct {
        swiglu_type type;
        size_t d_in, d_out, rank, tokens;
    } cases[] = {{SWIGLU_F32, 1, 1, 1, 1},     {SWIGLU_Q4_0, 288, 339, 2, 2},
                 {SWIGLU_F16, 1301, 5, 17, 3}, {SWIGLU_F32, 21, 18, 259, 5},
                 {SWIGLU_Q8_0, 544, 3, 70, 1}, {SWIGLU_BF16, 7, 7, 16, 515}};
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        const size_t k = i / 2;
        if (!is_supported(cases[k].type)) continue;
        adapted_case c =
            linear_of(cases[k].type, cases[k].d_in, cases[k].d_out, cases[k].rank, cases[k].tokens);
        c.layer.mode = (layer_mode){i % 2, i % 2 && can_round(cases[k].type)};
        c.layer.batch.threads = i % 2 ? MANY_TASKS_IN_TURN : ONE_THREAD;
        c.dx_is_dy = true;
        check_adapted(&c);
    }
}

TEST(a_long_batch_goes_through_a_layer_in_tiles) {
    for (size_t saves = 0; saves < 2; saves++)
        check_adapted(&(adapted_case){.layer = {.config = {.d_model = 6, .d_hidden = 9},
                                                .normalize = true,
                                                .batch = {.tokens = 515, .workspace = true}},
                                      .ranks = {2, 3, 4},
                                      .saves = saves,
                                      .accumulate_dx = true,
                                      .dx_is_dy = true});
}

static swiglu_type random_small_block_type(void) {
    static const swiglu_type some[] = {SWIGLU_F32, SWIGLU_BF16, SWIGLU_Q4_1, SWIGLU_Q8_0};
    const swiglu_type type = PICK(some);
    return is_supported(type) ? type : SWIGLU_F32;
}

TEST(random_layers_match_the_reference) {
    static const size_t some_ranks[] = {0, 1, 4, 16, 19}, batches[] = {1, 3, 5, 13};
    static const float scales[] = {0, 0.5f, -3};
    for (size_t i = 0; i < 80; i++) {
        adapted_case c = {0};
        layer_case *l = &c.layer;
        l->config = (swiglu_config){.d_model = 32, .d_hidden = 96, .form = (swiglu_form)(i % 4)};
        if (l->config.form != SWIGLU_PROJECTION)
            l->config.activation = activations[random_below(activations_for(l->config.form))];
        l->gate = random_small_block_type();
        l->up = random_small_block_type();
        l->down = random_small_block_type();
        l->style.bias = random_flag();
        l->mode = mode_number(random_below(modes_for(l->up)));
        l->normalize = random_flag();
        /* Normalised tokens do get rounded, and that would move some across a kink. */
        if (l->normalize && l->mode.rounds) l->config.activation = (swiglu_activation){0};
        l->batch.tokens = PICK(batches);
        l->batch.padding = random_below(3);
        l->batch.accumulate = random_flag();
        l->batch.scale = PICK(scales);
        l->batch.workspace = random_flag();
        l->batch.threads = (threading)random_below(THREADINGS);
        c.ranks.gate = PICK(some_ranks);
        c.ranks.up = PICK(some_ranks);
        c.ranks.down = PICK(some_ranks);
        c.saves = random_flag();
        c.accumulate = random_flag();
        c.accumulate_dx = random_flag();
        c.dx_is_dy = random_flag();
        check_adapted(&c);
    }
}

TEST(each_gradient_may_be_the_only_one) {
    for (unsigned i = 0; i < 2 * 7; i++)
        check_adapted(&(adapted_case){.layer = {.config = {.d_model = 5, .d_hidden = 7},
                                                .normalize = true,
                                                .batch = {.tokens = 3}},
                                      .ranks = {2, 3, 4},
                                      .saves = i % 2,
                                      .omitted = ~(1U << i / 2)});
}

TEST(a_matrix_scale_counts_in_dx_and_not_in_the_adapter) {
    const float weight = 3, a = 5, b = 7, x = 2, dy = 11;
    float y, dx, da, db;
    swiglu_linear *linear = create_linear(
        &(swiglu_linear_desc){.d_in = 1, .d_out = 1, .weight = {.data = &weight, .scale = 4}});
    const swiglu_batch batch = {
        .tokens = 1, .x = &x, .y = &y, .adapters = &(swiglu_adapters){.up = {&a, &b, 1, 0.5f}}};
    assert_ok(swiglu_linear_run(linear, &batch));
    assert_ok(swiglu_linear_backward(
        linear, &batch, &(swiglu_layer_grads){.dy = &dy, .dx = &dx, .up = {&da, &db}}));
    const float whole = 4 * weight + b * a / 2;
    assert_near(y, whole * x, 0);
    assert_near(dx, whole * dy, 0);
    assert_near(da, b * dy * x / 2, 0);
    assert_near(db, a * dy * x / 2, 0);
    swiglu_linear_destroy(linear);
}

TEST(calibration_sees_the_adapted_hidden_values) {
    const float one = 1, a = 2, b = 3, x = 5;
    const swiglu_config config = {
        .d_model = 1, .d_hidden = 1, .form = SWIGLU_PLAIN, .activation.function = SWIGLU_RELU};
    swiglu_layer *layer =
        create_layer(&config, &(swiglu_layer_desc){.up.data = &one, .down.data = &one});
    float y, squares = 0;
    const swiglu_batch batch = {
        .tokens = 1, .x = &x, .y = &y, .adapters = &(swiglu_adapters){.up = {&a, &b, 1, 0}}};
    assert_ok(swiglu_layer_calibrate(layer, &batch, &(swiglu_importance){.hidden = &squares}));
    assert_near(squares, square((one + b * a) * x), 0);
    swiglu_layer_destroy(layer);
}

int main(void) {
    return RUN_TESTS(CASE(every_type_goes_both_ways_borrowed_and_packed),
                     CASE(products_cross_every_kind_of_boundary),
                     CASE(a_long_batch_goes_through_a_layer_in_tiles),
                     CASE(random_layers_match_the_reference),
                     CASE(each_gradient_may_be_the_only_one),
                     CASE(a_matrix_scale_counts_in_dx_and_not_in_the_adapter),
                     CASE(calibration_sees_the_adapted_hidden_values));
}
