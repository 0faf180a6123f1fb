/* Random cases against the reference, with buffers against either guard page. A failure names its
 * case. PROPERTY_SEED and PROPERTY_CASES in the environment try others, or more. */
#include <stdlib.h>

#include "support/cases.h"

enum { MOST_PRODUCTS = 400000 }; /* in one matrix for one batch, which bounds a case's time */

static size_t setting(const char *name, size_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoul(text, NULL, 10) : otherwise;
}

static void for_each_seed(void (*check)(void)) {
    const size_t first = setting("PROPERTY_SEED", 1);
    for (size_t seed = first; seed < first + setting("PROPERTY_CASES", 100); seed++) {
        seed_random(seed);
        guard_side(random_flag() ? GUARD_BEFORE : GUARD_AFTER);
        check();
    }
}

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

static swiglu_type random_type(void) { return types[random_below(TYPES)]; }

static size_t random_padding(void) { return random_flag() ? 0 : 1 + random_below(17); }

static swiglu_config random_config(void) {
    swiglu_config config = {.form = random_below(3)};
    config.activation = activations[random_below(activations_for(config.form))];
    config.d_model = random_size();
    config.d_hidden = random_size();
    return config;
}

static batch_case random_batch_case(size_t weights) {
    batch_case c = {.tokens = random_tokens(weights)};
    const uint64_t flags = random_bits();
    c.padding = random_padding();
    c.in_place = flags & 1;
    c.accumulate = flags & 2;
    c.workspace = flags & 4;
    c.scale = flags & 8 ? random_float(2) : 0;
    c.threads = random_below(THREADINGS);
    return c;
}

static matrix_style random_style(bool pack) {
    const uint64_t flags = random_bits();
    return (matrix_style){
        .bias = flags & 1, .transposed = pack && flags & 2, .padding = random_padding()};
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

static void check_random_layer(void) {
    layer_case c = {.config = random_config()};
    const uint64_t flags = random_bits();
    c.up = random_type();
    c.gate = c.config.form == SWIGLU_PLAIN || flags & 1 ? c.up : random_type();
    c.down = c.config.form == SWIGLU_GATED_UNIT ? SWIGLU_F32 : random_type();
    c.config.d_model = whole_blocks(c.gate, whole_blocks(c.up, c.config.d_model));
    c.config.d_hidden = whole_blocks(c.down, c.config.d_hidden);
    c.mode.pack = flags & 2;
    c.mode.rounds = flags & 4;
    c.normalize = flags & 8;
    c.own_memory = flags & 16;
    c.style = random_style(c.mode.pack);
    c.batch = random_batch_case(3 * c.config.d_model * c.config.d_hidden);
    check_layer(&c);
}

static void check_random_linear(void) {
    linear_case c = {.type = random_type()};
    const uint64_t flags = random_bits();
    c.d_in = whole_blocks(c.type, random_size());
    c.d_out = flags & 1 && flags & 2 ? c.d_in : random_size();
    c.mode = mode_number(random_below(modes_for(c.type)));
    c.normalize = flags & 4;
    c.own_memory = flags & 8;
    c.style = random_style(c.mode.pack);
    c.batch = random_batch_case(c.d_in * c.d_out);
    check_linear(&c);
}

TEST(random_training_steps) { for_each_seed(check_random_training); }

TEST(random_layers) { for_each_seed(check_random_layer); }

TEST(random_linear_layers) { for_each_seed(check_random_linear); }

int main(void) {
    return RUN_TESTS(CASE(random_training_steps), CASE(random_layers), CASE(random_linear_layers));
}
