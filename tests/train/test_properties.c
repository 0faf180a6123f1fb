/* Random training steps against the reference. */
#include "support/cases.h"

enum { MOST_PRODUCTS = 400000 }; /* in one matrix for one batch, which bounds a case's time */

/* Small, or beside a power of two, where tiles end. */
static size_t random_size(void) {
    if (random_flag()) return 1 + random_below(40);
    const size_t edge = (size_t)4 << random_below(8);
    return edge - 1 + random_below(3);
}

static size_t random_tokens(size_t weights) {
    const size_t tokens = random_below(4) ? random_size() : random_below(3);
    return tokens * weights > MOST_PRODUCTS ? 1 + MOST_PRODUCTS / weights : tokens;
}

static size_t random_padding(void) { return random_flag() ? 0 : 1 + random_below(17); }

static swiglu_config random_config(void) {
    swiglu_config config = {.form = random_below(3)};
    config.activation = activations[random_below(activations_for(config.form))];
    config.d_model = random_size();
    config.d_hidden = random_size();
    return config;
}

static void check_random_training(void) {
    training_case c = {.config = random_config()};
    const uint64_t flags = random_bits();
    c.config.gemm = gemms[random_below(GEMMS)];
    c.tokens = random_tokens(3 * c.config.d_model * c.config.d_hidden);
    c.fused = c.config.form != SWIGLU_PLAIN && flags & 1;
    c.layout = random_below(3);
    c.biases = random_below(8);
    c.skipped_weight_grads = flags & 2 ? random_below(8) : 0;
    c.skipped_bias_grads = flags & 2 ? random_below(8) : 0;
    c.skip_dx = flags & 2 && flags & 4;
    c.dx_is_dy = flags & 8;
    c.accumulate = flags & 16;
    c.accumulate_dx = flags & 32;
    c.saved = flags & 64;
    c.workspace = flags & 128;
    c.padding = random_padding();
    c.threads = random_below(THREADINGS);
    check_training(&c);
}

TEST(random_training_steps) { for_each_seed(100, check_random_training); }

int main(void) { return RUN_TESTS(CASE(random_training_steps)); }
