#include "training_case.h"

#include "cases.h"

static unsigned present(const training_case *c, unsigned set) {
    if (c->fused) set = (set & ~(unsigned)GATE) | (set & UP ? GATE : 0);
    if (c->config.form == SWIGLU_PLAIN) return set & (UP | DOWN);
    return c->config.form == SWIGLU_GATED_UNIT ? set & (GATE | UP) : set;
}

static const float *parameter(unsigned wanted, size_t n, float amplitude) {
    const float *values = wanted ? random_floats(n, amplitude) : NULL;
    make_read_only(values);
    return values;
}

static float *gradient(unsigned wanted, size_t n, bool accumulate) {
    if (!wanted) return NULL;
    return accumulate ? random_floats(n, 1) : guarded_floats(n);
}

static swiglu_weights random_weights(const training_case *c) {
    const size_t d = c->config.d_model, h = c->config.d_hidden;
    const unsigned matrices = present(c, ALL_THREE), biases = present(c, c->biases);
    swiglu_weights weights;
    weights.gate = parameter(matrices & GATE, h * d, 3 / sqrtf((float)d));
    weights.up = parameter(matrices & UP, h * d, 3 / sqrtf((float)d));
    weights.down = parameter(matrices & DOWN, d * h, 3 / sqrtf((float)h));
    weights.gate_bias = parameter(biases & GATE, h, 0.5f);
    weights.up_bias = parameter(biases & UP, h, 0.5f);
    weights.down_bias = parameter(biases & DOWN, d, 0.5f);
    return weights;
}

static swiglu_grads random_grads(const training_case *c, const swiglu_batch *batch) {
    const size_t d = c->config.d_model, h = c->config.d_hidden, out = output_width(&c->config);
    const unsigned matrices = present(c, ~c->skipped_weight_grads);
    const unsigned biases = present(c, c->biases & ~c->skipped_bias_grads);
    float *dy = random_rows(c->tokens, out, batch->y_stride, 1);
    swiglu_grads grads = {.dy = dy, .accumulate = c->accumulate};
    if (!c->skip_dx) {
        grads.accumulate_dx = c->accumulate_dx;
        if (c->dx_is_dy && out == d)
            grads.dx = dy;
        else if (c->accumulate_dx)
            grads.dx = random_rows(c->tokens, d, batch->x_stride, 1);
        else
            grads.dx = guarded_rows(c->tokens, d, batch->x_stride);
    }
    if (grads.dx != dy) make_read_only(dy);
    grads.gate = gradient(matrices & GATE, h * d, c->accumulate);
    grads.up = gradient(matrices & UP, h * d, c->accumulate);
    grads.down = gradient(matrices & DOWN, d * h, c->accumulate);
    grads.gate_bias = gradient(biases & GATE, h, c->accumulate);
    grads.up_bias = gradient(biases & UP, h, c->accumulate);
    grads.down_bias = gradient(biases & DOWN, d, c->accumulate);
    return grads;
}

training_step random_training_step(const training_case *c) {
    const batch_case rows = {.tokens = c->tokens,
                             .padding = c->padding,
                             .threads = c->threads,
                             .mixed_precision = c->mixed_precision};
    training_step step = {.options = *c, .weights = random_weights(c)};
    step.batch = random_batch(&rows, c->config.d_model, output_width(&c->config));
    step.grads = random_grads(c, &step.batch);
    if (c->saved) {
        assert_ok(swiglu_saved_bytes(&c->config, c->tokens, &step.batch.saved_bytes));
        step.batch.saved = guarded(step.batch.saved_bytes);
    }
    return step;
}

static float *fuse(const training_case *c, size_t columns, const float *gate, const float *up) {
    if (!up) return NULL;
    const size_t rows = c->config.d_hidden, bytes = columns * sizeof(float);
    float *both = guarded_floats(2 * rows * columns);
    for (size_t r = 0; r < rows; r++) {
        memcpy(both + fused_row(c->layout, rows, r, false) * columns, gate + r * columns, bytes);
        memcpy(both + fused_row(c->layout, rows, r, true) * columns, up + r * columns, bytes);
    }
    return both;
}

static void unfuse(const training_case *c, size_t columns, const float *both, float *gate,
                   float *up) {
    const size_t rows = c->config.d_hidden, bytes = columns * sizeof(float);
    for (size_t r = 0; both && r < rows; r++) {
        memcpy(gate + r * columns, both + fused_row(c->layout, rows, r, false) * columns, bytes);
        memcpy(up + r * columns, both + fused_row(c->layout, rows, r, true) * columns, bytes);
    }
}

static swiglu_fused_weights fused_weights(const training_step *step) {
    const training_case *c = &step->options;
    const swiglu_weights *w = &step->weights;
    return (swiglu_fused_weights){.gate_up = fuse(c, c->config.d_model, w->gate, w->up),
                                  .down = w->down,
                                  .gate_up_bias = fuse(c, 1, w->gate_bias, w->up_bias),
                                  .down_bias = w->down_bias,
                                  .layout = c->layout};
}

void run_forward(const training_step *step) {
    const training_case *c = &step->options;
    swiglu_batch batch = step->batch;
    if (c->workspace) {
        assert_ok(swiglu_forward_workspace_bytes(&c->config, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    if (c->fused) {
        const swiglu_fused_weights weights = fused_weights(step);
        assert_ok(swiglu_fused_forward(&c->config, &weights, &batch));
    } else {
        assert_ok(swiglu_forward(&c->config, &step->weights, &batch));
    }
}

void run_backward(const training_step *step) {
    const training_case *c = &step->options;
    const swiglu_grads *g = &step->grads;
    swiglu_batch batch = step->batch;
    batch.y = NULL;
    if (c->workspace) {
        assert_ok(swiglu_backward_workspace_bytes(&c->config, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    if (!c->fused) {
        assert_ok(swiglu_backward(&c->config, &step->weights, &batch, g));
        return;
    }
    const swiglu_fused_weights weights = fused_weights(step);
    const swiglu_fused_grads grads = {.dy = g->dy,
                                      .dx = g->dx,
                                      .gate_up = fuse(c, c->config.d_model, g->gate, g->up),
                                      .down = g->down,
                                      .gate_up_bias = fuse(c, 1, g->gate_bias, g->up_bias),
                                      .down_bias = g->down_bias,
                                      .accumulate = g->accumulate,
                                      .accumulate_dx = g->accumulate_dx};
    assert_ok(swiglu_fused_backward(&c->config, &weights, &batch, &grads));
    unfuse(c, c->config.d_model, grads.gate_up, g->gate, g->up);
    unfuse(c, 1, grads.gate_up_bias, g->gate_bias, g->up_bias);
}

typedef struct output {
    const char *name;
    const float *values;
    table expected;
    bool accumulate;
    size_t stride;
} output;

void check_step(const training_step *step) {
    const swiglu_batch *b = &step->batch;
    const swiglu_grads *g = &step->grads;
    reference_layer layer = reference_layer_of(&step->options.config, &step->weights);
    projection *const matrices[] = {&layer.gate, &layer.up, &layer.down};
    for (size_t i = 0; b->mixed_precision && i < COUNT(matrices); i++)
        allow_mixed_products(matrices[i], SWIGLU_F32);
    const forward_pass pass =
        reference_forward(&layer, table_of(b->x, b->tokens, layer.config.d_model, b->x_stride));
    const backward_pass back =
        reference_backward(&layer, &pass, table_of(g->dy, b->tokens, pass.y.columns, b->y_stride));
    output outputs[] = {{"y", b->y, pass.y, false, b->y_stride},
                        {"dx", g->dx, back.dx, g->accumulate_dx, b->x_stride},
                        {"dgate", g->gate, back.gate.weight, g->accumulate, 0},
                        {"dup", g->up, back.up.weight, g->accumulate, 0},
                        {"ddown", g->down, back.down.weight, g->accumulate, 0},
                        {"dgate_bias", g->gate_bias, back.gate.bias, g->accumulate, 0},
                        {"dup_bias", g->up_bias, back.up.bias, g->accumulate, 0},
                        {"ddown_bias", g->down_bias, back.down.bias, g->accumulate, 0}};
    for (output *o = outputs; o < outputs + COUNT(outputs); o++)
        if (o->values && o->accumulate)
            o->expected = sum_of(
                o->expected, table_of(o->values, o->expected.rows, o->expected.columns, o->stride));

    run_forward(step);
    make_read_only(b->saved);
    run_backward(step);
    for (const output *o = outputs; o < outputs + COUNT(outputs); o++)
        if (o->values) check_matches(HERE, o->name, o->values, o->stride, o->expected);
}

void check_training(const training_case *c) {
    describe_case("%zu x %zu, form %d, function %d, gemm %d, %zu tokens, fused %d, layout %d, "
                  "saved %d, threading %d",
                  c->config.d_model, c->config.d_hidden, c->config.form,
                  c->config.activation.function, c->config.gemm, c->tokens, c->fused, c->layout,
                  c->saved, c->threads);
    const training_step step = random_training_step(c);
    check_step(&step);
    release_guarded();
}
