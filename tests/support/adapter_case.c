#include "adapter_case.h"

enum { OF_GATE, OF_UP, OF_DOWN, MATRICES };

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

static size_t width_of_y(const swiglu_config *config) {
    return has_down(config) ? config->d_model : config->d_hidden;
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
    return (swiglu_layer_grads){.dy = random_floats(batch->tokens * width_of_y(config), 1),
                                .dx = guarded_floats(batch->tokens * d),
                                .gate = new_adapter_grads(&batch->adapters->gate, h, d, false),
                                .up = new_adapter_grads(&batch->adapters->up, h, d, false),
                                .down = new_adapter_grads(&batch->adapters->down, d, h, false)};
}

/* One matrix and its adapter in the reference, and the gradients that backward finds for them. */
typedef struct adapted {
    projection frozen;
    table a, b; /* b is scaled */
    double scale;
    table da, db;
} adapted;

static adapted adapted_of(const swiglu_matrix *matrix, const swiglu_adapter *adapter, size_t out,
                          size_t in, bool rounds) {
    adapted m = {.frozen = decoded(matrix, out, in, rounds),
                 .scale = adapter->scale != 0 ? adapter->scale : 1};
    if (adapter->rank == 0) return m;
    m.a = table_of(adapter->a, adapter->rank, in, 0);
    m.b = scaled(table_of(adapter->b, out, adapter->rank, 0), m.scale);
    return m;
}

static table go_forward(const adapted *m, table x) {
    const table y = reference_project(&m->frozen, x);
    return m->a.at ? sum_of(y, product(product(x, m->a), m->b)) : y;
}

static table go_back(adapted *m, table x, table dy) {
    const table dx = product(dy, transposed(m->frozen.weight));
    if (!m->a.at) return dx;
    const table between = product(dy, transposed(m->b));
    m->da = product(transposed(between), transposed(x));
    m->db = product(transposed(dy), transposed(scaled(product(x, m->a), m->scale)));
    return sum_of(dx, product(between, transposed(m->a)));
}

/* dx = r weight dy - x r^3 mean(weight dy x), where r is the inverse RMS. */
static table back_through_norm(const swiglu_norm *norm, table x, table dy) {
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

typedef struct both_ways {
    table y, dx;
} both_ways;

static both_ways through_matrices(const swiglu_config *config, adapted m[MATRICES], table x,
                                  table dy) {
    const swiglu_activation *act = &config->activation;
    const table up = go_forward(&m[OF_UP], x);
    if (config->form == SWIGLU_PROJECTION) return (both_ways){up, go_back(&m[OF_UP], x, dy)};
    if (config->form == SWIGLU_PLAIN) {
        const table hidden = reference_activate(act, up), ones = new_table(1, up.columns * up.rows);
        for (size_t i = 0; i < ones.columns; i++) ones.at[i].value = 1;
        const table dup = reference_dgate(act, up, (table){up.rows, up.columns, ones.at},
                                          go_back(&m[OF_DOWN], hidden, dy));
        return (both_ways){go_forward(&m[OF_DOWN], hidden), go_back(&m[OF_UP], x, dup)};
    }
    const table gate = go_forward(&m[OF_GATE], x), hidden = reference_gate(act, gate, up);
    const table dhidden = has_down(config) ? go_back(&m[OF_DOWN], hidden, dy) : dy;
    return (both_ways){has_down(config) ? go_forward(&m[OF_DOWN], hidden) : hidden,
                       sum_of(go_back(&m[OF_GATE], x, reference_dgate(act, gate, up, dhidden)),
                              go_back(&m[OF_UP], x, reference_dup(act, gate, up, dhidden)))};
}

/* Values that neither int8 nor bf16 changes, so that the reference's tolerance stays that of f32
 * and would show a rounded gradient or a rounded input of down's adapter. */
static float *unroundable_rows(size_t rows, size_t columns, size_t stride) {
    float *x = guarded_rows(rows, columns, stride);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < columns; i++)
            x[row * stride_or(stride, columns) + i] =
                (i % 32 == 0 ? 127 : truncf(random_float(127))) / 128;
    return x;
}

/* A layer or a linear layer. */
typedef struct subject {
    swiglu_layer *layer;
    swiglu_linear *linear;
} subject;

static subject create_subject(const layer_case *c, swiglu_layer_desc *desc) {
    if (c->config.form != SWIGLU_PROJECTION) {
        *desc = random_layer_desc(c);
        return (subject){.layer = create_layer(&c->config, desc)};
    }
    const swiglu_linear_desc own = random_linear_desc(&(linear_case){.d_in = c->config.d_model,
                                                                     .d_out = c->config.d_hidden,
                                                                     .type = c->up,
                                                                     .style = c->style,
                                                                     .mode = c->mode,
                                                                     .normalize = c->normalize});
    *desc = (swiglu_layer_desc){.up = own.weight, .norm = own.norm};
    return (subject){.linear = create_linear(&own)};
}

static void run_both_ways(subject s, swiglu_batch batch, const swiglu_layer_grads *grads,
                          bool workspace) {
    if (workspace) {
        size_t *bytes = &batch.workspace_bytes;
        assert_ok(s.layer ? swiglu_layer_workspace_bytes(s.layer, &batch, bytes)
                          : swiglu_linear_workspace_bytes(s.linear, &batch, bytes));
        batch.workspace = guarded(*bytes);
    }
    assert_ok(s.layer ? swiglu_layer_run(s.layer, &batch) : swiglu_linear_run(s.linear, &batch));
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
    swiglu_layer_destroy(s.layer);
    swiglu_linear_destroy(s.linear);
}

static table added_to(const float *old, size_t stride, table gradient) {
    return old ? sum_of(gradient, table_of(old, gradient.rows, gradient.columns, stride))
               : gradient;
}

static swiglu_layer_grads grads_of_case(const adapted_case *c, const swiglu_batch *batch) {
    const size_t d = c->layer.config.d_model, h = c->layer.config.d_hidden;
    const size_t d_out = width_of_y(&c->layer.config);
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

void check_adapted(const adapted_case *c) {
    const layer_case *l = &c->layer;
    const size_t d = l->config.d_model, h = l->config.d_hidden, tokens = l->batch.tokens;
    describe_case("%s %s %s, %zu x %zu, form %d, ranks %zu %zu %zu, %zu tokens, pack %d, rounds %d",
                  type_name(l->gate), type_name(l->up), type_name(l->down), d, h, l->config.form,
                  c->ranks.gate, c->ranks.up, c->ranks.down, tokens, l->mode.pack, l->mode.rounds);
    swiglu_layer_desc desc;
    const subject s = create_subject(l, &desc);
    const swiglu_adapters adapters = random_adapters(&l->config, c->ranks);
    swiglu_batch batch = random_batch(&l->batch, d, width_of_y(&l->config));
    batch.adapters = &adapters;
    if (l->mode.rounds) batch.x = unroundable_rows(tokens, d, batch.x_stride);
    if (c->saves && s.layer) {
        assert_ok(swiglu_saved_bytes(&l->config, tokens, &batch.saved_bytes));
        batch.saved = guarded(batch.saved_bytes);
    }
    const swiglu_layer_grads grads = grads_of_case(c, &batch);

    const bool rounds_x = l->mode.rounds && l->normalize;
    adapted m[MATRICES] = {adapted_of(&desc.gate, &adapters.gate, h, d, rounds_x),
                           adapted_of(&desc.up, &adapters.up, h, d, rounds_x),
                           adapted_of(&desc.down, &adapters.down, d, h, l->mode.rounds)};
    const table x = table_of(batch.x, tokens, d, batch.x_stride);
    const table dy = scaled(table_of(grads.dy, tokens, width_of_y(&l->config), batch.y_stride),
                            batch.scale != 0 ? batch.scale : 1);
    both_ways expected =
        through_matrices(&l->config, m, l->normalize ? reference_rmsnorm(&desc.norm, x) : x, dy);
    if (l->normalize) expected.dx = back_through_norm(&desc.norm, x, expected.dx);
    expected.y = expected_output(&batch, expected.y);
    expected.dx = added_to(c->accumulate_dx ? grads.dx : NULL, batch.x_stride, expected.dx);
    const swiglu_adapter_grads found[MATRICES] = {grads.gate, grads.up, grads.down};
    for (size_t i = 0; c->accumulate && i < MATRICES; i++) {
        m[i].da = added_to(found[i].a, 0, m[i].da);
        m[i].db = added_to(found[i].b, 0, m[i].db);
    }

    run_both_ways(s, batch, &grads, l->batch.workspace);
    assert_matches(batch.y, batch.y_stride, expected.y);
    if (grads.dx) assert_matches(grads.dx, batch.x_stride, expected.dx);
    for (size_t i = 0; i < MATRICES; i++) {
        if (found[i].a) assert_matches(found[i].a, 0, m[i].da);
        if (found[i].b) assert_matches(found[i].b, 0, m[i].db);
    }
    release_guarded();
}
