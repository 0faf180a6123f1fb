/* Routing tables as real engines make them: skipped slots, repeats, padding and absent experts. */
#include <fenv.h>
#include <math.h>

#include "support/cases.h"

enum { D = 64, KINDS = 3 };

typedef struct expert {
    swiglu_config config;
    swiglu_layer_desc desc;
    swiglu_layer *layer; /* in guarded memory */
} expert;

static expert new_expert(size_t d_hidden, bool pack) {
    layer_case c = uniform_layer(SWIGLU_F16, D, d_hidden, (layer_mode){.pack = pack});
    c.own_memory = c.style.bias = true;
    expert e = {.config = c.config, .desc = random_layer_desc(&c)};
    e.layer = create_layer(&e.config, &e.desc);
    return e;
}

static void add_weighted(table sum, size_t token, table y, float weight) {
    for (size_t i = token * D; i < (token + 1) * D; i++)
        sum.at[i] = plus(sum.at[i], multiply(y.at[i], exactly(weight)));
}

static float *routed(const swiglu_experts *experts, size_t tokens, const float *x) {
    float *y = guarded_floats(tokens * D);
    assert_ok(swiglu_experts_run(experts, &(swiglu_batch){.tokens = tokens, .x = x, .y = y}));
    return y;
}

/* Three experts lie at these indices of `count`, and the rest are null. */
static void check_random_table(const expert *kinds, const int32_t *indices, size_t count,
                               size_t per_token, batch_case c) {
    describe_case("%zu of %zu, %zu tokens", per_token, count, c.tokens);
    swiglu_layer **layers = temporary(count * sizeof(void *));
    swiglu_batch batch = random_batch(&c, D, D);
    table results[KINDS];
    for (size_t k = 0; k < KINDS; k++) {
        layers[indices[k]] = kinds[k].layer;
        const table x = table_of(batch.x, c.tokens, D, 0);
        results[k] = layer_reference(&kinds[k].config, &kinds[k].desc, x).y;
    }
    swiglu_experts experts = {.layers = layers, .count = count, .per_token = per_token};
    assert_ok(swiglu_experts_workspace_bytes(&experts, &batch, &batch.workspace_bytes));
    batch.workspace = guarded(batch.workspace_bytes);

    int32_t *chosen = guarded(c.tokens * per_token * sizeof *chosen);
    float *weights = random_floats(c.tokens * per_token, 1);
    const table sum = new_table(c.tokens, D);
    for (size_t slot = 0; slot < c.tokens * per_token; slot++) {
        /* A long batch ends in a whole tile without experts. */
        const size_t k = slot / per_token < 250 ? random_below(KINDS + 1) : KINDS;
        chosen[slot] = k < KINDS ? indices[k] : -1;
        if (k == KINDS) {
            weights[slot] = NAN;
        } else if (random_below(4) == 0) {
            weights[slot] = 0;
            chosen[slot] = (int32_t)random_below(count);
        } else {
            add_weighted(sum, slot / per_token, results[k], weights[slot]);
        }
    }
    experts.chosen = chosen;
    experts.weights = weights;
    const table expected = expected_output(&batch, sum);
    assert_ok(swiglu_experts_run(&experts, &batch));
    assert_matches(batch.y, 0, expected);
}

TEST(any_table_gives_the_sum_over_its_slots) {
    const expert kinds[KINDS] = {new_expert(5, true), new_expert(300, false), new_expert(9, true)};
    const expert small[KINDS] = {kinds[0], kinds[2], kinds[0]};
    for (unsigned i = 0; i < 12; i++) {
        const batch_case c = {
            .tokens = 1 + i / 2, .accumulate = i & 2, .in_place = i & 4, .threads = i % THREADINGS};
        if (i & 1)
            check_random_table(kinds, (int32_t[]){4097, 1, 65}, 5000, 1 + i % 5, c);
        else
            check_random_table(kinds, (int32_t[]){0, 1, 2}, KINDS, 1 + i * i, c);
    }
    check_random_table(small, (int32_t[]){0, 1, 2}, KINDS, 4,
                       (batch_case){.tokens = 513, .threads = MANY_TASKS_IN_TURN});
}

TEST(experts_are_added_in_order_of_index_and_unused_ones_are_never_read) {
    enum { MANY = 5000 };
    swiglu_layer *three[KINDS], **many = temporary(MANY * sizeof(void *));
    swiglu_layer *unreadable = guarded(1);
    make_inaccessible(unreadable);
    for (size_t i = 0; i < MANY; i++) many[i] = unreadable;
    const int32_t ascending[KINDS] = {63, 130, 4097};
    for (size_t k = 0; k < KINDS; k++) many[ascending[k]] = three[k] = new_expert(32, true).layer;
    const float *x = random_floats(D, 1), weights[] = {0.3f, 0.9f, 0.7f, 0};
    const swiglu_experts sparse = {.layers = many,
                                   .count = MANY,
                                   .per_token = 4,
                                   .chosen = (int32_t[]){4097, 63, 130, 7},
                                   .weights = weights};
    const swiglu_experts dense = {.layers = three,
                                  .count = KINDS,
                                  .per_token = 3,
                                  .chosen = (int32_t[]){2, 0, 1},
                                  .weights = weights};
    assert_same_bits(routed(&sparse, 1, x), routed(&dense, 1, x), D);
}

TEST(a_padding_row_gets_zero_and_changes_no_other_rows_bits) {
    enum { TOKENS = 5 };
    swiglu_layer *layer = new_expert(64, false).layer;
    float *x = random_floats(TOKENS * D, 1), weights[TOKENS] = {1, 1, 1, 1, 1};
    const swiglu_experts experts = {.layers = &layer,
                                    .count = 1,
                                    .per_token = 1,
                                    .chosen = (int32_t[TOKENS]){0},
                                    .weights = weights};
    float *expected = routed(&experts, TOKENS, x);
    for (size_t i = 0; i < D; i++) {
        x[i] = NAN;
        expected[i] = 0;
    }
    weights[0] = -0.0f;
    assert_same_bits(routed(&experts, TOKENS, x), expected, TOKENS * D);
}

TEST(a_batch_without_experts_gives_zero) {
    swiglu_layer *layers[] = {NULL, new_expert(8, true).layer};
    const swiglu_experts experts = {.layers = layers,
                                    .count = 2,
                                    .per_token = 2,
                                    .chosen = (int32_t[]){-1, 0},
                                    .weights = (float[]){1, 0}};
    assert_same_bits(routed(&experts, 1, guarded_floats(D)), (float[D]){0}, D);
}

TEST(repeated_weights_are_added_whatever_the_callers_rounding) {
    swiglu_layer *layer = new_expert(8, true).layer;
    const float *x = random_floats(D, 1);
    const swiglu_experts twice = {.layers = &layer,
                                  .count = 1,
                                  .per_token = 2,
                                  .chosen = (int32_t[]){0, 0},
                                  .weights = (float[]){1, 0x1p-30f}};
    const float *expected = routed(&twice, 1, x);
    fesetround(FE_UPWARD);
    const float *actual = routed(&twice, 1, x);
    fesetround(FE_TONEAREST);
    assert_same_bits(actual, expected, D);
}

/* Llama 4: y = shared(x) + the sum of expert(score * x). The recipe is in docs/inference.md. */
TEST(llama_4_weights_an_experts_input) {
    enum { TOKENS = 6 };
    const expert shared = new_expert(40, true);
    const expert kinds[] = {new_expert(32, true), new_expert(32, true)};
    swiglu_layer *layers[] = {kinds[0].layer, kinds[1].layer};
    const int32_t chosen[TOKENS] = {1, 0, 0, 1, 1, 0};
    const float scores[TOKENS] = {0.9f, 0.5f, 0.6f, 0.2f, 0.7f, 0.99f};
    const float ones[TOKENS] = {1, 1, 1, 1, 1, 1};
    const float *x = random_floats(TOKENS * D, 1);
    float *weighted = guarded_floats(TOKENS * D), *y = guarded_floats(TOKENS * D);

    for (size_t i = 0; i < TOKENS * D; i++) weighted[i] = scores[i / D] * x[i];
    assert_ok(swiglu_layer_run(shared.layer, &(swiglu_batch){.tokens = TOKENS, .x = x, .y = y}));
    assert_ok(swiglu_experts_run(
        &(swiglu_experts){
            .layers = layers, .count = 2, .per_token = 1, .chosen = chosen, .weights = ones},
        &(swiglu_batch){.tokens = TOKENS, .x = weighted, .y = y, .accumulate = true}));

    const table exact_x = table_of(x, TOKENS, D, 0);
    const table sum = layer_reference(&shared.config, &shared.desc, exact_x).y;
    for (size_t t = 0; t < TOKENS; t++) {
        const expert *e = &kinds[chosen[t]];
        add_weighted(sum, t, layer_reference(&e->config, &e->desc, scaled(exact_x, scores[t])).y,
                     1);
    }
    assert_matches(y, 0, sum);
}

int main(void) {
    return RUN_TESTS(CASE(any_table_gives_the_sum_over_its_slots),
                     CASE(experts_are_added_in_order_of_index_and_unused_ones_are_never_read),
                     CASE(a_padding_row_gets_zero_and_changes_no_other_rows_bits),
                     CASE(a_batch_without_experts_gives_zero),
                     CASE(repeated_weights_are_added_whatever_the_callers_rounding),
                     CASE(llama_4_weights_an_experts_input));
}
