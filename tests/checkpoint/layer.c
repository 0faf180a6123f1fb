#include "layer.h"

#include <stdio.h>

const layer_names llama_names = {.gate = "gate_proj", .up = "up_proj", .down = "down_proj"};
const layer_names gguf_names = {.gate = "ffn_gate", .up = "ffn_up", .down = "ffn_down"};

static const float *add_projection(fixture *file, const char *stem, const char *name, dims shape,
                                   bool with_bias, const float **bias) {
    char full[256];
    snprintf(full, sizeof full, "%s%s.bias", stem, name);
    *bias = with_bias ? add_random(file, full, VECTOR(shape.at[0])) : NULL;
    snprintf(full, sizeof full, "%s%s.weight", stem, name);
    return add_random(file, full, shape);
}

static const float *half_of(const float *fused, size_t columns, swiglu_layout layout, bool up) {
    if (!fused) return NULL;
    float *half = guarded_floats(H * columns);
    for (size_t row = 0; row < H; row++) {
        const bool second = layout == SWIGLU_UP_FIRST ? !up : up;
        const size_t source = layout == SWIGLU_INTERLEAVED ? 2 * row + up : row + (second ? H : 0);
        memcpy(half + row * columns, fused + source * columns, columns * sizeof *half);
    }
    return half;
}

void unfuse_into(stored_layer *layer, swiglu_layout layout, const float *weights,
                 const float *bias) {
    layer->weights.gate = half_of(weights, D, layout, false);
    layer->weights.up = half_of(weights, D, layout, true);
    layer->weights.gate_bias = half_of(bias, 1, layout, false);
    layer->weights.up_bias = half_of(bias, 1, layout, true);
}

stored_layer add_layer(fixture *file, const char *stem, layer_names names) {
    stored_layer layer = {.config = {.d_model = D, .d_hidden = H}};
    swiglu_weights *w = &layer.weights;
    const size_t up_rows = names.fused ? 2 * H : H;
    if (names.gate)
        w->gate = add_projection(file, stem, names.gate, MATRIX(H, D), names.biases, &w->gate_bias);
    w->up = add_projection(file, stem, names.up, MATRIX(up_rows, D), names.biases, &w->up_bias);
    w->down = add_projection(file, stem, names.down, MATRIX(D, H), names.biases, &w->down_bias);
    if (names.fused) unfuse_into(&layer, names.layout, w->up, w->up_bias);
    if (!w->gate) layer.config.form = SWIGLU_PLAIN;
    return layer;
}

float *write_input(void) {
    float *x = random_floats(ROWS * D, 6); /* large enough to reach the clamps */
    write_file("x.f32", x, ROWS * D * sizeof *x);
    return x;
}

static outcome apply_and_compare(const stored_layer *layer, const char *arguments) {
    describe_case("--model %s", arguments);
    const table x = table_of(write_input(), ROWS, D, 0);
    const outcome result = run(BENCH "--model %s" APPLY, arguments);
    const reference_layer reference = reference_layer_of(&layer->config, &layer->weights);
    assert_matches(read_floats("y.f32", ROWS * D), 0, reference_forward(&reference, x).y);
    return result;
}

const char *assert_applies(const stored_layer *layer, const char *arguments) {
    return apply_and_compare(layer, arguments).out;
}

void assert_applies_warning(const stored_layer *layer, const char *arguments, const char *phrases) {
    const char *warnings = apply_and_compare(layer, arguments).err;
    if (phrases)
        assert_holds(warnings, phrases);
    else
        assert_string_equal(warnings, "");
}
