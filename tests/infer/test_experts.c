#include "support/cases.h"

enum { D = 64, MOST_EXPERTS = 12 };

typedef struct mixture {
    size_t count;
    swiglu_config configs[MOST_EXPERTS];
    swiglu_layer_desc descs[MOST_EXPERTS];
    swiglu_layer *layers[MOST_EXPERTS];
} mixture;

static void add_experts(mixture *m, size_t count, const layer_case *c) {
    for (; count > 0; count--, m->count++) {
        m->configs[m->count] = c->config;
        m->descs[m->count] = random_layer_desc(c);
        m->layers[m->count] = create_layer(&c->config, &m->descs[m->count]);
    }
}

static void destroy_mixture(const mixture *m) {
    for (size_t e = 0; e < m->count; e++) swiglu_layer_destroy(m->layers[e]);
    release_guarded();
}

static table mixed_reference(const mixture *m, const swiglu_experts *routing, table x) {
    const size_t width = output_width(m->configs);
    const table sum = new_table(x.rows, width);
    for (size_t e = 0; e < m->count; e++) {
        const table y = layer_reference(&m->configs[e], &m->descs[e], x).y;
        for (size_t slot = 0; slot < x.rows * routing->per_token; slot++) {
            if ((size_t)routing->chosen[slot] != e) continue;
            const size_t first = slot / routing->per_token * width;
            for (size_t i = first; i < first + width; i++)
                sum.at[i] = plus(sum.at[i], multiply(y.at[i], exactly(routing->weights[slot])));
        }
    }
    return sum;
}

static void check_routing(const mixture *m, const swiglu_experts *routing, batch_case c) {
    const size_t d = m->configs[0].d_model;
    swiglu_batch batch = random_batch(&c, d, output_width(m->configs));
    const table x = table_of(batch.x, c.tokens, d, batch.x_stride);
    const table expected = expected_output(&batch, mixed_reference(m, routing, x));
    if (c.workspace) {
        const swiglu_experts unrouted = {
            .layers = m->layers, .count = m->count, .per_token = routing->per_token};
        assert_ok(swiglu_experts_workspace_bytes(&unrouted, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_experts_run(routing, &batch));
    assert_matches(batch.y, batch.y_stride, expected);
}

static void check_mixture(const mixture *m, size_t per_token, batch_case c) {
    describe_case("%zu of %zu experts, %zu tokens", per_token, m->count, c.tokens);
    const swiglu_experts routing = random_routing(m->layers, m->count, per_token, c.tokens);
    check_routing(m, &routing, c);
}

TEST(every_mode_with_every_batch_option) {
    for (size_t mode = 0; mode < 4; mode++) {
        mixture m = {0};
        layer_case c = uniform_layer(SWIGLU_MXFP4, D, 32, mode_number(mode));
        c.config.activation = activations[6];
        c.style.bias = true;
        add_experts(&m, 5, &c);
        for (unsigned i = 0; i < 16; i++)
            check_mixture(&m, 1 + i % 5,
                          (batch_case){.tokens = i % 3 * 4 + i % 2,
                                       .in_place = i & 1,
                                       .accumulate = i & 2,
                                       .scale = i & 4 ? 2.5f : 0,
                                       .padding = i & 8 ? 3 : 0,
                                       .workspace = random_flag(),
                                       .threads = random_below(THREADINGS)});
        destroy_mixture(&m);
    }
}

TEST(experts_may_differ_in_all_but_d_model) {
    mixture m = {0};
    for (size_t e = 0; e < MOST_EXPERTS; e++) {
        const swiglu_type type =
            e % 3 ? types[FLOAT_TYPES + e % 5 % (TYPES - FLOAT_TYPES)] : types[e / 3 % FLOAT_TYPES];
        layer_case c = uniform_layer(type, D, 1 + e * 11, mode_number(e % modes_for(type)));
        c.config.form = e % 4 == 1 ? SWIGLU_PLAIN : SWIGLU_GATED;
        c.config.activation = activations[e % PLAIN_ACTIVATIONS];
        c.normalize = e % 5 == 0;
        add_experts(&m, 1, &c);
    }
    check_mixture(&m, 3, (batch_case){.tokens = 1, .workspace = true}); /* most get no token */
    check_mixture(&m, 4, (batch_case){.tokens = 19, .workspace = true, .threads = POOL_OF_FOUR});
    destroy_mixture(&m);
}

TEST(experts_may_be_projections_of_one_width) {
    mixture m = {0};
    for (size_t mode = 0; mode < 4; mode++) {
        layer_case c = uniform_layer(SWIGLU_Q8_0, D, 96, mode_number(mode));
        c.config.form = SWIGLU_PROJECTION;
        c.style.bias = true;
        add_experts(&m, 1, &c);
    }
    check_mixture(&m, 1, (batch_case){.tokens = 1});
    check_mixture(&m, 3, (batch_case){.tokens = 70, .workspace = true, .threads = POOL_OF_FOUR});
    assert_refused(swiglu_layer_shard(m.configs, m.descs, 0, 2, &(swiglu_shard){0}),
                   SWIGLU_ERROR_ARGUMENT, "projection split");

    layer_case other = uniform_layer(SWIGLU_Q8_0, D, 32, mode_number(0));
    add_experts(&m, 1, &other);
    other.config.form = SWIGLU_PROJECTION;
    add_experts(&m, 1, &other);
    for (size_t i = 0; i < 2; i++) {
        const swiglu_experts mixed = {
            .layers = (swiglu_layer *[]){m.layers[0], m.layers[4 + i]}, .count = 2, .per_token = 1};
        assert_refused(swiglu_experts_workspace_bytes(&mixed, &(swiglu_batch){0}, &(size_t){0}),
                       SWIGLU_ERROR_ARGUMENT, i ? "d_hidden 32 96" : "only projection");
    }
    destroy_mixture(&m);
}

TEST(a_shared_expert_beyond_one_tile_of_tokens) {
    enum { TOKENS = 1030 };
    mixture m = {0};
    layer_case c = uniform_layer(SWIGLU_F16, 9, 5, (layer_mode){.pack = true});
    add_experts(&m, 3, &c);
    c.config.d_hidden = 17;
    add_experts(&m, 1, &c);
    int32_t *chosen = guarded(2 * TOKENS * sizeof *chosen);
    float *weights = random_floats(2 * TOKENS, 1);
    for (size_t t = 0; t < TOKENS; t++) {
        chosen[2 * t] = 3;
        chosen[2 * t + 1] = (int32_t)random_below(2) * 2;
    }
    weights[0] = weights[1] = weights[3] = 0;
    const swiglu_experts routing = {
        .layers = m.layers, .count = m.count, .per_token = 2, .chosen = chosen, .weights = weights};
    check_routing(
        &m, &routing,
        (batch_case){
            .tokens = TOKENS, .in_place = true, .workspace = true, .threads = THREE_THREADS});

    size_t at_one_tile = 0, beyond = 0;
    assert_ok(
        swiglu_experts_workspace_bytes(&routing, &(swiglu_batch){.tokens = 512}, &at_one_tile));
    assert_ok(swiglu_experts_workspace_bytes(&routing, &(swiglu_batch){.tokens = 99999}, &beyond));
    assert_int_equal(beyond, at_one_tile);
    destroy_mixture(&m);
}

TEST(bits_depend_on_neither_batch_nor_threads_nor_listed_order) {
    enum { TOKENS = 45, PER_TOKEN = 3 };
    for (int int8 = 0; int8 < 2; int8++) {
        mixture m = {0};
        const layer_case c = uniform_layer(SWIGLU_Q4_0, D, 96, (layer_mode){true, int8});
        add_experts(&m, 6, &c);
        const swiglu_experts routing = random_routing(m.layers, m.count, PER_TOKEN, TOKENS);
        swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
        float *alone = guarded_floats(TOKENS * D);
        for (size_t t = 0; t < TOKENS; t++) {
            const int32_t *e = routing.chosen + t * PER_TOKEN;
            const float *w = routing.weights + t * PER_TOKEN;
            const swiglu_experts rotated = {.layers = m.layers,
                                            .count = m.count,
                                            .per_token = PER_TOKEN,
                                            .chosen = (int32_t[]){e[2], e[0], e[1]},
                                            .weights = (float[]){w[2], w[0], w[1]}};
            assert_ok(swiglu_experts_run(
                &rotated, &(swiglu_batch){.tokens = 1, .x = batch.x + t * D, .y = alone + t * D}));
        }
        for (threading how = ONE_THREAD; how < THREADINGS; how++) {
            USE_THREADS(batch, how);
            batch.y = guarded_floats(TOKENS * D);
            assert_ok(swiglu_experts_run(&routing, &batch));
            assert_same_bits(batch.y, alone, TOKENS * D);
        }
        destroy_mixture(&m);
    }
}

/* With 128 tasks, x is prepared in parts of tokens, panels are low, and a crowded expert is cut. */
TEST(bits_are_the_same_however_finely_rounds_are_cut) {
    enum { WIDE = 544, HIDDEN = 224 };
    const swiglu_type kinds[] = {SWIGLU_BF16, SWIGLU_Q4_0};
    const size_t token_counts[] = {1, 3, 5, 70};
    for (size_t i = 0; i < 8; i++) {
        mixture m = {0};
        layer_case c = uniform_layer(kinds[i / 4], WIDE, HIDDEN, mode_number(i % 4));
        c.normalize = c.style.bias = true;
        add_experts(&m, 2, &c);
        for (size_t k = 0; k < 2 * COUNT(token_counts); k++) {
            const size_t tokens = token_counts[k / 2];
            describe_case("case %zu, %zu tokens, experts %zu", i, tokens, k % 2);
            const swiglu_experts routing = random_routing(m.layers, 2, 2, tokens);
            swiglu_batch batch = random_batch(&(batch_case){.tokens = tokens}, WIDE, WIDE);
            float *y[] = {batch.y, guarded_floats(tokens * WIDE)};
            for (size_t many = 0; many < 2; many++) {
                batch.y = y[many];
                batch.threads = many ? 128 : 1;
                batch.parallel_for = backwards_for;
                assert_ok(k % 2 ? swiglu_experts_run(&routing, &batch)
                                : swiglu_layer_run(m.layers[0], &batch));
            }
            assert_same_bits(y[1], y[0], tokens * WIDE);
        }
        destroy_mixture(&m);
    }
}

int main(void) {
    return RUN_TESTS(CASE(every_mode_with_every_batch_option),
                     CASE(experts_may_differ_in_all_but_d_model),
                     CASE(experts_may_be_projections_of_one_width),
                     CASE(a_shared_expert_beyond_one_tile_of_tokens),
                     CASE(bits_depend_on_neither_batch_nor_threads_nor_listed_order),
                     CASE(bits_are_the_same_however_finely_rounds_are_cut));
}
