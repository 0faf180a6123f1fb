/* Experts with adapters, forward and backward, against the double reference. */
#include "support/adapter_case.h"

enum { MOST_EXPERTS = 6, MATRICES = 3 };

typedef struct mixture {
    size_t count, d_in, d_out;
    layer_case cases[MOST_EXPERTS];
    swiglu_layer_desc descs[MOST_EXPERTS];
    swiglu_layer *layers[MOST_EXPERTS];
    swiglu_adapters adapters[MOST_EXPERTS];
    swiglu_adapter_grads grads[MATRICES][MOST_EXPERTS];
} mixture;

typedef enum wanted_grads { ALL_GRADS, ONLY_WEIGHTS, ONLY_DOWN, NO_WEIGHTS } wanted_grads;

typedef struct way_case {
    batch_case batch;
    size_t per_token;
    bool accumulate, accumulate_dx, dx_is_dy;
    wanted_grads wanted;
} way_case;

static void add_expert(mixture *m, layer_case c, ranks r) {
    const size_t e = m->count++;
    c.own_memory = true;
    m->d_in = c.config.d_model;
    m->d_out = output_width(&c.config);
    m->cases[e] = c;
    m->descs[e] = random_layer_desc(&c);
    m->layers[e] = create_layer(&c.config, &m->descs[e]);
    m->adapters[e] = random_adapters(&c.config, r);
}

/* With repeated experts, -1 and weights of 0. Nobody chooses the last expert, and expert 0 is as
 * busy as all the others together. */
static swiglu_experts untidy_routing(mixture *m, size_t per_token, size_t tokens) {
    int32_t *chosen = guarded(tokens * per_token * sizeof *chosen);
    float *weights = random_floats(tokens * per_token, 1);
    for (size_t slot = 0; slot < tokens * per_token; slot++) {
        chosen[slot] = random_flag() ? 0 : (int32_t)random_below(m->count) - 1;
        if (random_below(8) == 0) weights[slot] = 0;
    }
    make_read_only(chosen);
    make_read_only(weights);
    return (swiglu_experts){.layers = m->layers,
                            .count = m->count,
                            .per_token = per_token,
                            .chosen = chosen,
                            .weights = weights,
                            .adapters = m->adapters};
}

static swiglu_experts_grads new_grads(mixture *m, const way_case *c, const swiglu_batch *batch,
                                      const float *dy) {
    const size_t tokens = batch->tokens;
    swiglu_experts_grads g = {.dy = dy, .weights = guarded_floats(tokens * c->per_token)};
    if (c->wanted == ONLY_WEIGHTS) return g;
    if (c->wanted != ALL_GRADS) g.weights = NULL;
    for (size_t e = 0; e < m->count; e++) {
        const size_t d = m->d_in, h = m->cases[e].config.d_hidden;
        m->grads[0][e] = new_adapter_grads(&m->adapters[e].gate, h, d, c->accumulate);
        m->grads[1][e] = new_adapter_grads(&m->adapters[e].up, h, d, c->accumulate);
        m->grads[2][e] = new_adapter_grads(&m->adapters[e].down, d, h, c->accumulate);
    }
    g.down = m->grads[2];
    g.accumulate = c->accumulate;
    if (c->wanted == ONLY_DOWN) return g;
    g.gate = m->grads[0];
    g.up = m->grads[1];
    g.accumulate_dx = c->accumulate_dx;
    g.dx = c->dx_is_dy && m->d_in == m->d_out ? (float *)dy
           : c->accumulate_dx                 ? random_rows(tokens, m->d_in, batch->x_stride, 1)
                                              : guarded_rows(tokens, m->d_in, batch->x_stride);
    return g;
}

typedef struct expectation {
    table y, dx, weights;
    projection adapters[MOST_EXPERTS][MATRICES];
} expectation;

/* Every token goes through the expert, most of them with a weight of 0. */
static void add_expected_share(const mixture *m, const swiglu_experts *routing, size_t e, table x,
                               table dy, expectation *all) {
    const layer_case *c = &m->cases[e];
    const swiglu_layer_desc *desc = &m->descs[e];
    const reference_layer layer = adapted_reference(c, desc, &m->adapters[e], c->mode.rounds);
    const forward_pass pass =
        reference_forward(&layer, c->normalize ? reference_rmsnorm(&desc->norm, x) : x);
    const table shares = new_table(dy.rows, dy.columns);
    for (size_t slot = 0; slot < x.rows * routing->per_token; slot++) {
        if ((size_t)routing->chosen[slot] != e) continue;
        const size_t first = slot / routing->per_token * dy.columns;
        for (size_t i = first; i < first + dy.columns; i++)
            shares.at[i] = plus(shares.at[i], exactly(routing->weights[slot]));
        all->weights.at[slot] = dot(dy.at + first, pass.y.at + first, dy.columns);
    }
    const backward_pass back = reference_backward(&layer, &pass, multiplied(dy, shares));
    all->y = sum_of(all->y, multiplied(pass.y, shares));
    all->dx = sum_of(all->dx, c->normalize ? back_through_norm(&desc->norm, x, back.dx) : back.dx);
    all->adapters[e][0] = back.gate;
    all->adapters[e][1] = back.up;
    all->adapters[e][2] = back.down;
}

static expectation expected_of(const mixture *m, const swiglu_experts *routing,
                               const swiglu_batch *batch, const swiglu_experts_grads *g) {
    const size_t tokens = batch->tokens;
    const table x = table_of(batch->x, tokens, m->d_in, batch->x_stride);
    const table dy = scaled(table_of(g->dy, tokens, m->d_out, batch->y_stride),
                            batch->scale != 0 ? batch->scale : 1);
    expectation all = {.y = new_table(tokens, m->d_out),
                       .dx = new_table(tokens, m->d_in),
                       .weights = new_table(tokens, routing->per_token)};
    for (size_t e = 0; e < m->count; e++) add_expected_share(m, routing, e, x, dy, &all);
    all.y = expected_output(batch, all.y);
    all.dx = added_to(g->accumulate_dx ? g->dx : NULL, batch->x_stride, all.dx);
    for (size_t i = 0; g->accumulate && i < m->count * MATRICES; i++) {
        projection *p = &all.adapters[i / MATRICES][i % MATRICES];
        p->a = added_to(m->grads[i % MATRICES][i / MATRICES].a, 0, p->a);
        p->b = added_to(m->grads[i % MATRICES][i / MATRICES].b, 0, p->b);
    }
    return all;
}

static void check_both_ways(mixture *m, way_case c) {
    describe_case("%zu tokens, %zu of %zu, threading %d", c.batch.tokens, c.per_token, m->count,
                  c.batch.threads);
    const swiglu_experts routing = untidy_routing(m, c.per_token, c.batch.tokens);
    swiglu_batch batch = random_batch(&c.batch, m->d_in, m->d_out);
    const swiglu_experts_grads g =
        new_grads(m, &c, &batch, random_rows(batch.tokens, m->d_out, batch.y_stride, 1));
    const expectation expected = expected_of(m, &routing, &batch, &g);
    if (c.batch.workspace) {
        assert_ok(
            swiglu_experts_backward_workspace_bytes(&routing, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_experts_run(&routing, &batch));
    assert_matches(batch.y, batch.y_stride, expected.y);
    assert_ok(swiglu_experts_backward(&routing, &batch, &g));
    if (g.weights) assert_matches(g.weights, 0, expected.weights);
    if (g.dx) assert_matches(g.dx, batch.x_stride, expected.dx);
    const swiglu_adapter_grads *const lists[MATRICES] = {g.gate, g.up, g.down};
    for (size_t i = 0; i < m->count * MATRICES; i++) {
        if (!lists[i % MATRICES]) continue;
        const swiglu_adapter_grads found = lists[i % MATRICES][i / MATRICES];
        if (!found.a) continue;
        assert_matches(found.a, 0, expected.adapters[i / MATRICES][i % MATRICES].a);
        assert_matches(found.b, 0, expected.adapters[i / MATRICES][i % MATRICES].b);
    }
}

static void check_random_mixture(void) {
    static const swiglu_type some[] = {SWIGLU_F32, SWIGLU_BF16, SWIGLU_Q4_0, SWIGLU_Q8_0};
    static const size_t some_ranks[] = {0, 1, 5}, batches[] = {0, 1, 2, 9, 24};
    const bool are_projections = random_below(3) == 0;
    const bool mixed_precision = isa_has_amx() || random_below(3) == 0;
    mixture m = {0};
    while (m.count < 4) {
        const swiglu_type type = PICK(some);
        if (!is_supported(type)) continue;
        layer_case c = uniform_layer(type, 32, 64, mode_number(random_below(modes_for(type))));
        c.config.form = are_projections ? SWIGLU_PROJECTION : (swiglu_form)random_below(2);
        if (!are_projections && random_flag()) c.config.d_hidden = 32;
        c.style = (matrix_style){.bias = random_flag(), .padding = random_below(2)};
        c.normalize = random_flag();
        c.batch.mixed_precision = mixed_precision;
        add_expert(&m, c, (ranks){PICK(some_ranks), PICK(some_ranks), PICK(some_ranks)});
    }
    way_case c = {.batch.tokens = PICK(batches), .per_token = 1 + random_below(5)};
    c.batch.mixed_precision = mixed_precision;
    c.batch.padding = random_below(3);
    c.batch.scale = random_flag() ? -2.5f : 0;
    c.batch.workspace = random_flag();
    c.batch.threads = (threading)random_below(THREADINGS);
    c.accumulate = random_flag();
    c.accumulate_dx = random_flag();
    c.dx_is_dy = random_flag();
    c.wanted = random_flag() ? ALL_GRADS : (wanted_grads)random_below(NO_WEIGHTS + 1);
    check_both_ways(&m, c);
}

TEST(random_mixtures_match_the_reference) { for_each_seed(60, check_random_mixture); }

/* The busy expert needs two pieces in each of two tiles, and the others are quiet. */
TEST(a_long_batch_with_a_busy_expert) {
    mixture m = {0};
    const layer_case c = {.config = {.d_model = 6, .d_hidden = 5}, .style.bias = true};
    while (m.count < MOST_EXPERTS) add_expert(&m, c, (ranks){1, 2, 3});
    check_both_ways(
        &m, (way_case){.batch = {.tokens = 900, .workspace = true, .threads = THREE_THREADS},
                       .per_token = 2,
                       .accumulate_dx = true,
                       .dx_is_dy = true});
}

TEST(widths_beyond_a_slice_and_a_span) {
    for (swiglu_form form = SWIGLU_GATED; form <= SWIGLU_PROJECTION; form += SWIGLU_PROJECTION) {
        mixture m = {0};
        for (size_t e = 0; e < 3; e++) {
            const size_t hidden = form == SWIGLU_GATED && e == 1 ? 261 : 9;
            add_expert(&m,
                       (layer_case){.config = {.d_model = 515, .d_hidden = hidden, .form = form},
                                    .style.bias = true},
                       (ranks){e, 2, 1});
        }
        check_both_ways(&m, (way_case){.batch.tokens = 4, .per_token = 3});
    }
}

/* Between them, the pools take the quiet experts side by side and in turn. */
TEST(bits_do_not_depend_on_the_threads) {
    enum { TOKENS = 100, PER_TOKEN = 2, D = 288, H = 32, RANK = 3 };
    for (size_t mixed = 0; mixed < 2; mixed++) {
        mixture m = {0};
        while (m.count < MOST_EXPERTS)
            add_expert(&m, uniform_layer(SWIGLU_Q4_0, D, H, mode_number(3 * mixed)),
                       (ranks){RANK, RANK, RANK});
        const swiglu_experts routing = untidy_routing(&m, PER_TOKEN, TOKENS);
        swiglu_batch batch =
            random_batch(&(batch_case){.tokens = TOKENS, .mixed_precision = mixed}, D, D);
        const way_case c = {.per_token = PER_TOKEN};
        mixture first = m;
        const swiglu_experts_grads alone =
            new_grads(&first, &c, &batch, random_floats(TOKENS * D, 1));
        assert_ok(swiglu_experts_backward(&routing, &batch, &alone));
        for (batch.threads = 3; batch.threads < 100; batch.threads *= 11) {
            batch.parallel_for = pool_for;
            batch.pool = shared_pool();
            const swiglu_experts_grads g = new_grads(&m, &c, &batch, alone.dy);
            assert_ok(swiglu_experts_backward(&routing, &batch, &g));
            assert_same_bits(g.dx, alone.dx, TOKENS * D);
            assert_same_bits(g.weights, alone.weights, TOKENS * PER_TOKEN);
            for (size_t e = 0; e < m.count; e++) {
                assert_same_bits(g.gate[e].a, alone.gate[e].a, RANK * D);
                assert_same_bits(g.down[e].b, alone.down[e].b, RANK * D);
            }
        }
    }
}

TEST(a_weight_of_zero_keeps_a_nan_out_and_unused_experts_are_not_read) {
    const float one = 1, nan = NAN, x = 3, dy = 5;
    const swiglu_config config = {.d_model = 1, .d_hidden = 1, .form = SWIGLU_PROJECTION};
    float *unread = guarded_floats(1);
    swiglu_layer *layers[] = {create_layer(&config, &(swiglu_layer_desc){.up.data = &one}),
                              create_layer(&config, &(swiglu_layer_desc){.up.data = &nan}),
                              create_layer(&config, &(swiglu_layer_desc){.up.data = unread}), NULL};
    make_inaccessible(unread);
    const swiglu_adapters adapters[] = {
        {.up.rank = 0}, {.up = {&one, &one, 1, 0}}, {.up = {unread, unread, 1, 0}}, {.up.rank = 9}};
    const swiglu_experts experts = {.layers = layers,
                                    .count = 4,
                                    .per_token = 3,
                                    .chosen = (int32_t[]){0, 1, -1},
                                    .weights = (float[]){1e-37f, 0, NAN},
                                    .adapters = adapters};
    float *out = guarded_floats(6);
    const swiglu_experts_grads g = {
        .dy = &dy,
        .dx = out,
        .weights = out + 1,
        .up = (swiglu_adapter_grads[4]){[1].a = out + 4, [2].b = out + 5}};
    assert_ok(swiglu_experts_backward(&experts, &(swiglu_batch){.tokens = 1, .x = &x}, &g));
    assert_same_bits(out, ((float[]){dy * 1e-37f, dy * x, NAN, 0, 0, 0}), 6);
    for (size_t e = 0; e < COUNT(layers); e++) swiglu_layer_destroy(layers[e]);
}

int main(void) {
    return RUN_TESTS(CASE(random_mixtures_match_the_reference),
                     CASE(a_long_batch_with_a_busy_expert), CASE(widths_beyond_a_slice_and_a_span),
                     CASE(bits_do_not_depend_on_the_threads),
                     CASE(a_weight_of_zero_keeps_a_nan_out_and_unused_experts_are_not_read));
}
