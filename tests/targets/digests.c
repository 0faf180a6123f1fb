/* Prints a digest of each of many packed layers' outputs. Every SIMD instruction set, on either
 * architecture, must print the same lines. Those of the first release come first, and their inputs
 * never change. */
#include <inttypes.h>

#include "support/cases.h"

static void print_digest(const char *name, size_t variant, const float *values, size_t n) {
    uint64_t digest = 0xcbf29ce484222325; /* FNV-1a, a float at a time */
    for (size_t i = 0; i < n; i++)
        digest = (digest ^ bits_of(isnan(values[i]) ? NAN : values[i])) * 0x100000001b3;
    printf("%s %zu %016" PRIx64 "\n", name, variant, digest);
}

/* Ordinary tokens, after some that visit the edges where instruction sets differ. */
static swiglu_batch awkward_batch(size_t width, size_t d_out) {
    const float sizes[] = {0, 1e-39f, 3e-38f, 1e-36f, 1e-19f, 30, 200, 1e19f, 3e38f, 1, 1, 1, 1, 1};
    float *x = random_floats(COUNT(sizes) * width, 1);
    for (size_t i = 0; i < COUNT(sizes) * width; i++) x[i] *= sizes[i / width];
    x[9 * width + 3] = NAN;
    x[10 * width + 5] = -INFINITY;
    for (size_t i = 0; i < width; i++) /* ties when rounded to 8 bits */
        x[11 * width + i] = i % 32 ? (float)(i % 32) - 16.5f : 127;
    return (swiglu_batch){.tokens = COUNT(sizes),
                          .x = x,
                          .y = random_floats(COUNT(sizes) * d_out, 1e-37f),
                          .threads = 1,
                          .accumulate = true,
                          .scale = 0.3f};
}

static void print_layer(const char *name, size_t variant, const layer_case *c) {
    const swiglu_layer_desc desc = random_layer_desc(c);
    swiglu_layer *layer = create_layer(&c->config, &desc);
    const swiglu_batch batch = awkward_batch(c->config.d_model, output_width(&c->config));
    assert_ok(swiglu_layer_run(layer, &batch));
    print_digest(name, variant, batch.y, batch.tokens * output_width(&c->config));
    swiglu_layer_destroy(layer);
    release_guarded();
}

static void print_experts(bool int8) {
    enum { EXPERTS = 4, D = 64 };
    const layer_case c = uniform_layer(SWIGLU_Q5_1, D, 96, (layer_mode){true, int8});
    swiglu_layer *layers[EXPERTS];
    for (size_t e = 0; e < EXPERTS; e++) {
        const swiglu_layer_desc desc = random_layer_desc(&c);
        layers[e] = create_layer(&c.config, &desc);
    }
    const swiglu_batch batch = awkward_batch(D, D);
    const swiglu_experts experts = random_routing(layers, EXPERTS, 3, batch.tokens);
    assert_ok(swiglu_experts_run(&experts, &batch));
    print_digest("experts", int8, batch.y, batch.tokens * D);
    for (size_t e = 0; e < EXPERTS; e++) swiglu_layer_destroy(layers[e]);
    release_guarded();
}

static void print_type(swiglu_type type) {
    for (size_t m = 1; m < modes_for(type); m += 2) {
        const layer_case c = uniform_layer(type, 131, 290, mode_number(m));
        print_layer(type_name(type), m, &c);
    }
}

static bool type_came_first(swiglu_type type) {
    return type <= SWIGLU_Q8_0 || (type >= SWIGLU_Q4_K && type <= SWIGLU_Q6_K) ||
           type == SWIGLU_BF16 || type == SWIGLU_MXFP4 || type == SWIGLU_I8_GROUPED;
}

static bool activation_came_first(const swiglu_activation *activation) {
    return activation->function <= SWIGLU_RELU && activation->function_max == 0;
}

static void print_activations(const char *name, bool first) {
    for (swiglu_form form = 0; form <= SWIGLU_GATED_UNIT; form++)
        for (size_t i = 0, variant = 100 * (size_t)form; i < 2 * activations_for(form); i++) {
            if (activation_came_first(&activations[i / 2]) != first) continue;
            layer_case c = uniform_layer(SWIGLU_F32, 37, 150, (layer_mode){.pack = true});
            c.config.form = form;
            c.config.activation = activations[i / 2];
            c.normalize = c.style.bias = i % 2;
            print_layer(name, variant++, &c);
        }
}

static void print_adapted(void) {
    const size_t d = 37, h = 150, rank = 5, tokens = 9;
    const layer_case c = uniform_layer(SWIGLU_F32, d, h, (layer_mode){.pack = true});
    const swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_layer *layer = create_layer(&c.config, &desc);
    const float *factors = random_floats(rank * h, 0.1f);
    const swiglu_adapter adapter = {factors, factors, rank, 2};
    swiglu_batch batch = random_batch(&(batch_case){.tokens = tokens}, d, d);
    batch.adapters = &(swiglu_adapters){adapter, adapter, adapter};
    assert_ok(swiglu_layer_run(layer, &batch));
    print_digest("adapted", 0, batch.y, tokens * d);
    swiglu_layer_destroy(layer);
    release_guarded();
}

int main(void) {
    for (size_t t = 0; t < TYPES; t++)
        if (type_came_first(types[t])) print_type(types[t]);
    print_activations("activation", true);
    if (is_supported(SWIGLU_Q5_1)) {
        print_experts(false);
        print_experts(true);
    }

    /* From here on each has its own seed, so that one more changes no other line. */
    for (size_t t = 0; t < TYPES; t++) {
        seed_random(types[t]);
        if (!type_came_first(types[t])) print_type(types[t]);
    }
    seed_random(0);
    print_activations("later-activation", false);
    seed_random(0);
    print_adapted();
    return 0;
}
