#include "adapter_case.h"

enum { MATRICES = 3 };

swiglu_adapter random_adapter(size_t rank, size_t out, size_t in) {
    static const float scales[] = {0, 2, -0.75f};
    if (rank == 0) return (swiglu_adapter){0};
    const swiglu_adapter adapter = {.a = random_floats(rank * in, 2 / sqrtf((float)in)),
                                    .b = random_floats(out * rank, 1 / sqrtf((float)rank)),
                                    .rank = rank,
                                    .scale = PICK(scales)};
    make_read_only(adapter.a);
    make_read_only(adapter.b);
    return adapter;
}

static bool has_gate(const swiglu_config *config) {
    return config->form == SWIGLU_GATED || config->form == SWIGLU_GATED_UNIT;
}

static bool has_down(const swiglu_config *config) {
    return config->form == SWIGLU_GATED || config->form == SWIGLU_PLAIN;
}

swiglu_adapters random_adapters(const swiglu_config *config, ranks r) {
    const size_t d = config->d_model, h = config->d_hidden;
    swiglu_adapters adapters = {.up = random_adapter(r.up, h, d)};
    if (has_gate(config)) adapters.gate = random_adapter(r.gate, h, d);
    if (has_down(config)) adapters.down = random_adapter(r.down, d, h);
    return adapters;
}

static float *new_output(size_t rows, size_t columns, size_t stride, bool filled) {
    return filled ? random_rows(rows, columns, stride, 1) : guarded_rows(rows, columns, stride);
}

swiglu_adapter_grads new_adapter_grads(const swiglu_adapter *adapter, size_t out, size_t in,
                                       bool filled) {
    if (adapter->rank == 0) return (swiglu_adapter_grads){0};
    swiglu_adapter_grads grads = {.a = new_output(adapter->rank, in, 0, filled)};
    grads.b = new_output(out, adapter->rank, 0, filled);
    return grads;
}

swiglu_layer_grads new_layer_grads(const swiglu_config *config, const swiglu_batch *batch) {
    const size_t d = config->d_model, h = config->d_hidden;
    return (swiglu_layer_grads){.dy = random_floats(batch->tokens * output_width(config), 1),
                                .dx = guarded_floats(batch->tokens * d),
                                .gate = new_adapter_grads(&batch->adapters->gate, h, d, false),
                                .up = new_adapter_grads(&batch->adapters->up, h, d, false),
                                .down = new_adapter_grads(&batch->adapters->down, d, h, false)};
}

void adapt_reference(reference_layer *layer, const swiglu_adapters *adapters) {
    projection *matrices[MATRICES] = {&layer->gate, &layer->up, &layer->down};
    const swiglu_adapter given[MATRICES] = {adapters->gate, adapters->up, adapters->down};
    for (size_t i = 0; i < MATRICES; i++) {
        projection *p = matrices[i];
        p->frozen = true;
        if (given[i].rank == 0) continue;
        p->a = table_of(given[i].a, given[i].rank, p->weight.columns, 0);
        p->b = table_of(given[i].b, p->weight.rows, given[i].rank, 0);
        p->adapter_scale = given[i].scale != 0 ? given[i].scale : 1;
    }
}

reference_layer adapted_reference(const layer_case *c, const swiglu_layer_desc *desc,
                                  const swiglu_adapters *adapters, bool rounds_x) {
    const size_t d = c->config.d_model, h = c->config.d_hidden;
    reference_layer reference = {c->config, decoded(&desc->gate, h, d, rounds_x),
                                 decoded(&desc->up, h, d, rounds_x),
                                 decoded(&desc->down, d, h, c->mode.rounds)};
    adapt_reference(&reference, adapters);
    if (!c->batch.mixed_precision) return reference;
    allow_mixed_products(&reference.gate, c->gate);
    allow_mixed_products(&reference.up, c->up);
    allow_mixed_products(&reference.down, c->down);
    return reference;
}

/* dx = r weight dy - x r^3 mean(weight dy x), where r is the inverse RMS. */
table back_through_norm(const swiglu_norm *norm, table x, table dy) {
    const size_t n = x.columns;
    const table weighted = multiplied(dy, table_of(norm->weight, 1, n, 0));
    const table dx = new_table(x.rows, n);
    for (size_t row = 0; row < x.rows; row++) {
        const estimate *values = x.at + row * n, *slopes = weighted.at + row * n;
        const double epsilon = norm->epsilon != 0 ? norm->epsilon : 1e-5;
        const double inverse = 1 / sqrt(dot(values, values, n).value / (double)n + epsilon);
        const estimate r = {inverse, square(ROUNDOFF * inverse) * (4 + (double)n / 16)};
        const estimate mean = multiply(dot(slopes, values, n), exactly(-1 / (double)n));
        const estimate shift = multiply(multiply(mean, r), multiply(r, r));
        for (size_t i = 0; i < n; i++)
            dx.at[row * n + i] = plus(multiply(r, slopes[i]), multiply(shift, values[i]));
    }
    return dx;
}

float *unroundable_rows(size_t rows, size_t columns, size_t stride) {
    float *x = guarded_rows(rows, columns, stride);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < columns; i++)
            x[row * stride_or(stride, columns) + i] =
                (i % 32 == 0 ? 127 : truncf(random_float(127))) / 128;
    return x;
}

static frozen_layer create_frozen(const layer_case *c, swiglu_layer_desc *desc) {
    if (c->config.form != SWIGLU_PROJECTION) {
        *desc = random_layer_desc(c);
        return (frozen_layer){.layer = create_layer(&c->config, desc)};
    }
    const swiglu_linear_desc own = random_linear_desc(&(linear_case){.d_in = c->config.d_model,
                                                                     .d_out = c->config.d_hidden,
                                                                     .type = c->up,
                                                                     .style = c->style,
                                                                     .mode = c->mode,
                                                                     .normalize = c->normalize});
    *desc = (swiglu_layer_desc){.up = own.weight, .norm = own.norm};
    return (frozen_layer){.linear = create_linear(&own)};
}

void run_frozen(frozen_layer s, swiglu_batch batch, bool workspace) {
    if (workspace) {
        size_t *bytes = &batch.workspace_bytes;
        assert_ok(s.layer ? swiglu_layer_workspace_bytes(s.layer, &batch, bytes)
                          : swiglu_linear_workspace_bytes(s.linear, &batch, bytes));
        batch.workspace = guarded(*bytes);
    }
    assert_ok(s.layer ? swiglu_layer_run(s.layer, &batch) : swiglu_linear_run(s.linear, &batch));
}

static void run_way_back(frozen_layer s, swiglu_batch batch, const swiglu_layer_grads *grads,
                         bool workspace) {
    make_read_only(batch.saved);
    make_read_only(batch.y);
    if (workspace) {
        size_t *bytes = &batch.workspace_bytes;
        assert_ok(s.layer ? swiglu_layer_backward_workspace_bytes(s.layer, &batch, bytes)
                          : swiglu_linear_backward_workspace_bytes(s.linear, &batch, bytes));
        batch.workspace = guarded(*bytes);
    }
    assert_ok(s.layer ? swiglu_layer_backward(s.layer, &batch, grads)
                      : swiglu_linear_backward(s.linear, &batch, grads));
}

table added_to(const float *old, size_t stride, table gradient) {
    return old ? sum_of(gradient, table_of(old, gradient.rows, gradient.columns, stride))
               : gradient;
}

static swiglu_layer_grads grads_of_case(const adapted_case *c, const swiglu_batch *batch) {
    const size_t d = c->layer.config.d_model, h = c->layer.config.d_hidden;
    const size_t d_out = output_width(&c->layer.config);
    float *dy = random_rows(batch->tokens, d_out, batch->y_stride, 1);
    swiglu_layer_grads g = {
        .dy = dy, .dx = dy, .accumulate = c->accumulate, .accumulate_dx = c->accumulate_dx};
    if (!c->dx_is_dy || d != d_out) {
        make_read_only(dy);
        g.dx = new_output(batch->tokens, d, batch->x_stride, c->accumulate_dx);
    }
    g.gate = new_adapter_grads(&batch->adapters->gate, h, d, c->accumulate);
    g.up = new_adapter_grads(&batch->adapters->up, h, d, c->accumulate);
    g.down = new_adapter_grads(&batch->adapters->down, d, h, c->accumulate);
    float **outputs[] = {&g.dx, &g.gate.a, &g.gate.b, &g.up.a, &g.up.b, &g.down.a, &g.down.b};
    for (size_t i = 0; i < COUNT(outputs); i++)
        if (c->omitted >> i & 1) *outputs[i] = NULL;
    return g;
}

void check_backward(const adapted_case *c, frozen_layer s, const swiglu_batch *batch,
                    const reference_layer *reference, const swiglu_norm *norm,
                    const forward_pass *pass) {
    const swiglu_layer_grads grads = grads_of_case(c, batch);
    const table dy = scaled(table_of(grads.dy, batch->tokens, pass->y.columns, batch->y_stride),
                            batch->scale != 0 ? batch->scale : 1);
    backward_pass back = reference_backward(reference, pass, dy);
    if (norm->weight)
        back.dx = back_through_norm(
            norm, table_of(batch->x, batch->tokens, back.dx.columns, batch->x_stride), back.dx);
    back.dx = added_to(c->accumulate_dx ? grads.dx : NULL, batch->x_stride, back.dx);
    const swiglu_adapter_grads found[MATRICES] = {grads.gate, grads.up, grads.down};
    projection expected[MATRICES] = {back.gate, back.up, back.down};
    for (size_t i = 0; c->accumulate && i < MATRICES; i++) {
        expected[i].a = added_to(found[i].a, 0, expected[i].a);
        expected[i].b = added_to(found[i].b, 0, expected[i].b);
    }

    run_way_back(s, *batch, &grads, c->layer.batch.workspace);
    if (grads.dx) assert_matches(grads.dx, batch->x_stride, back.dx);
    for (size_t i = 0; i < MATRICES; i++) {
        if (found[i].a) assert_matches(found[i].a, 0, expected[i].a);
        if (found[i].b) assert_matches(found[i].b, 0, expected[i].b);
    }
}

void check_adapted(const adapted_case *c) {
    const layer_case *l = &c->layer;
    const size_t d = l->config.d_model, h = l->config.d_hidden, tokens = l->batch.tokens;
    describe_case("%s %s %s, %zu x %zu, form %d, ranks %zu %zu %zu, %zu tokens, pack %d, rounds %d",
                  type_name(l->gate), type_name(l->up), type_name(l->down), d, h, l->config.form,
                  c->ranks.gate, c->ranks.up, c->ranks.down, tokens, l->mode.pack, l->mode.rounds);
    swiglu_layer_desc desc;
    const frozen_layer s = create_frozen(l, &desc);
    const swiglu_adapters adapters = random_adapters(&l->config, c->ranks);
    swiglu_batch batch = random_batch(&l->batch, d, output_width(&l->config));
    batch.adapters = &adapters;
    if (l->mode.rounds) batch.x = unroundable_rows(tokens, d, batch.x_stride);
    if (c->saves && s.layer) {
        assert_ok(swiglu_saved_bytes(&l->config, tokens, &batch.saved_bytes));
        batch.saved = guarded(batch.saved_bytes);
    }

    const reference_layer reference =
        adapted_reference(l, &desc, &adapters, l->mode.rounds && l->normalize);
    const table x = table_of(batch.x, tokens, d, batch.x_stride);
    const forward_pass pass =
        reference_forward(&reference, l->normalize ? reference_rmsnorm(&desc.norm, x) : x);
    const table expected = expected_output(&batch, pass.y);
    run_frozen(s, batch, l->batch.workspace);
    assert_matches(batch.y, batch.y_stride, expected);
    check_backward(c, s, &batch, &reference, &desc.norm, &pass);
    swiglu_layer_destroy(s.layer);
    swiglu_linear_destroy(s.linear);
    release_guarded();
}
