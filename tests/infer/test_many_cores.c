/* How evenly the rounds of a 2048-wide layer would load 128 cores, from counted work. */
#include "counted_work.h"
#include "support/cases.h"

enum { D = 2048, THREADS = 128, EXPERTS = 128, PER_TOKEN = 8, EXPERT_HIDDEN = 768 };

static const size_t token_counts[] = {1, 2, 4, 5, 16, 17, 33, 63, 64, 95, 96, 130, 160, 257, 512};

static swiglu_layer *zero_layer(size_t d_hidden, bool fast) {
    const swiglu_matrix zeros = {temporary(d_hidden * row_bytes(SWIGLU_Q4_0, D)),
                                 .type = SWIGLU_Q4_0};
    return create_layer(&(swiglu_config){.d_model = D, .d_hidden = d_hidden},
                        &(swiglu_layer_desc){zeros, zeros, zeros, .fast = fast});
}

static swiglu_batch counted_batch(size_t tokens, worst_round *worst) {
    static float rows[512 * D];
    return (swiglu_batch){
        tokens, rows, rows, .threads = THREADS, .parallel_for = counting_for, .pool = worst};
}

static void check_balance(const char *name, size_t tokens, worst_round worst, size_t hidden_units) {
    print_message("%s, %zu tokens: %zu tasks, as fast as %.0f cores\n", name, tokens, worst.tasks,
                  worst.parallelism);
    assert_int_equal(worst.multiply_adds, 3 * D * hidden_units * tokens);
    assert_in_range(worst.tasks, 96, THREADS);
    assert_that(worst.parallelism >= 96, "only %.1f cores", worst.parallelism);
}

TEST(a_dense_layer) {
    for (int fast = 0; fast < 2; fast++) {
        swiglu_layer *layer = zero_layer(8192, fast);
        for (size_t i = 0; i < COUNT(token_counts); i++) {
            worst_round worst = {0};
            const swiglu_batch batch = counted_batch(token_counts[i], &worst);
            assert_ok(swiglu_layer_run(layer, &batch));
            check_balance(fast ? "fast" : "borrowed", batch.tokens, worst, 8192);
        }
        swiglu_layer_destroy(layer);
    }
}

TEST(experts_with_and_without_a_shared_one) {
    swiglu_layer *layers[EXPERTS + 1] = {zero_layer(EXPERT_HIDDEN, true)};
    for (size_t i = 1; i <= EXPERTS; i++) layers[i] = layers[0];
    for (size_t i = 0; i < 2 * COUNT(token_counts); i++) {
        worst_round worst = {0};
        const swiglu_batch batch = counted_batch(token_counts[i / 2], &worst);
        swiglu_experts experts = random_routing(layers, EXPERTS, PER_TOKEN, batch.tokens);
        const bool shared = i % 2;
        experts.count += shared;
        for (size_t t = 0; shared && t < batch.tokens; t++)
            ((int32_t *)experts.chosen)[t * PER_TOKEN] = EXPERTS;
        assert_ok(swiglu_experts_run(&experts, &batch));
        check_balance(shared ? "7 of 128 experts and a shared one" : "8 of 128 experts",
                      batch.tokens, worst, PER_TOKEN * EXPERT_HIDDEN);
    }
    swiglu_layer_destroy(layers[0]);
}

int main(void) {
    return RUN_TESTS(CASE(a_dense_layer), CASE(experts_with_and_without_a_shared_one));
}
