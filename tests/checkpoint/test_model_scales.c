/* swiglu-bench --model applies the scales that lie beside a matrix. They are powers of two here, so
 * that the scaled weights are exact. */
#include "layer.h"

#include <math.h>
#include <stdio.h>

static const float *with_factor(const float *values, size_t count, float factor) {
    float *result = guarded_floats(count);
    for (size_t i = 0; i < count; i++) result[i] = values[i] * factor;
    return result;
}

TEST(gguf_scales_a_matrix_or_each_expert) {
    fixture file = new_fixture("llama");
    stored_layer dense =
        add_layer(&file, "blk.0.", (layer_names){"ffn_gate", "ffn_up", "ffn_down", .biases = true});
    add_tensor(&file, "blk.0.ffn_gate.scale", VECTOR(1), (float[]){-0.25f});
    dense.weights.gate = with_factor(dense.weights.gate, H * D, -0.25f);

    stored_layer expert = {.config = dense.config};
    const float *fused = add_random(&file, "blk.1.ffn_gate_up_exps.weight", STACK(2, 2 * H, D));
    unfuse_into(&expert, SWIGLU_GATE_FIRST, with_factor(fused + 2 * H * D, 2 * H * D, 0.5f), NULL);
    expert.weights.down = add_random(&file, "blk.1.ffn_down_exps.weight", STACK(2, D, H)) + H * D;
    add_tensor(&file, "blk.1.ffn_gate_up_exps.scale", VECTOR(2), (float[]){0, 0.5f});
    save(&file, "m.gguf");
    assert_applies(&dense, "m.gguf");
    assert_applies(&expert, "m.gguf --layer 1 --expert 1 --pack");
    assert_fails("ffn_gate_up_exps.scale|by 0", BENCH "--model m.gguf --layer 1 --expert 0" APPLY);
}

TEST(multipliers_scale_the_bias_too) {
    fixture file = new_fixture(NULL);
    stored_layer layer =
        add_layer(&file, "0.", (layer_names){"gate_proj", "up_proj", "down_proj", .biases = true});
    swiglu_weights *w = &layer.weights;
    save(&file, "m.safetensors");
    write_text("config.json", "{\"hidden_act\": \"silu\", \"mlp_multipliers\": [0.5, 4]}");
    w->gate = with_factor(w->gate, H * D, 0.5f);
    w->gate_bias = with_factor(w->gate_bias, H, 0.5f);
    w->down = with_factor(w->down, D * H, 4);
    w->down_bias = with_factor(w->down_bias, D, 4);
    assert_applies_warning(&layer, "m.safetensors", NULL);
    run("rm config.json");
}

/* A normal FP8 number under 2 in size, from its sign, 3 bits of fraction and a bias of 7. */
static uint8_t fp8_from(float noise, float *value) {
    const int bits = (int)(fabsf(noise) * 1e6f);
    const int negative = bits & 1, fraction = bits >> 1 & 7, exponent = 4 + (bits >> 4 & 3);
    *value = ldexpf(negative ? -8 - fraction : 8 + fraction, exponent - 10);
    return (uint8_t)(negative << 7 | exponent << 3 | fraction);
}

/* One scale for each `height` rows and `width` columns. */
static const float *add_fp8(fixture *file, const char *name, const char *scale_name, dims shape,
                            size_t height, size_t width) {
    const size_t columns = shape.at[1], across = (columns + width - 1) / width;
    const size_t down = (shape.at[0] + height - 1) / height;
    float *values = random_floats(H * D, 1), *scales = guarded_floats(down * across);
    uint8_t bytes[H * D];
    for (size_t i = 0; i < down * across; i++) scales[i] = ldexpf(1, -1 - (int)(i % 3));
    for (size_t i = 0; i < H * D; i++) {
        bytes[i] = fp8_from(values[i], &values[i]);
        values[i] *= scales[i / columns / height * across + i % columns / width];
    }
    add_bytes(file, name, shape, "F8_E4M3", bytes);
    add_tensor(file, scale_name, MATRIX(down, across), scales);
    return values;
}

TEST(fp8_has_a_scale_for_the_matrix_each_row_or_each_tile) {
    fixture file = new_fixture(NULL);
    stored_layer layer = {.config = {.d_model = D, .d_hidden = H}};
    swiglu_weights *w = &layer.weights;
    w->gate = add_fp8(&file, "gate_proj.weight", "gate_proj.weight_scale", MATRIX(H, D), H, D);
    w->up = add_fp8(&file, "up_proj.weight", "up_proj.weight_scale", MATRIX(H, D), 1, D);
    w->down =
        add_fp8(&file, "down_proj.weight", "down_proj.weight_scale_inv", MATRIX(D, H), 16, 64);
    save(&file, "m.safetensors");
    assert_applies(&layer, "m.safetensors");
    write_text("config.json", "{\"quantization_config\": {\"weight_block_size\": [1, 8]}}");
    assert_fails("down_proj.weight_scale_inv|does not tile", BENCH "--model m.safetensors" APPLY);
    run("rm config.json");
}

enum { NVFP4_SIDE = 64 };

/* As ModelOpt saves it, or else compressed-tensors, whose last scale divides. */
static const float *add_nvfp4(fixture *file, const char *matrix, bool divides) {
    enum { WEIGHTS = NVFP4_SIDE * NVFP4_SIDE };
    static const float sizes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    const float *noise = random_floats(WEIGHTS, 1);
    float *values = guarded_floats(WEIGHTS), scale = 0;
    uint8_t codes[WEIGHTS / 2] = {0}, scales[WEIGHTS / 16];
    for (size_t i = 0; i < WEIGHTS; i++) {
        const int code = (int)(fabsf(noise[i]) * 1e6f) & 15;
        if (i % 16 == 0) scales[i / 16] = fp8_from(noise[i + 1], &scale);
        codes[i / 2] |= (uint8_t)(code << i % 2 * 4);
        values[i] = (code & 8 ? -sizes[code & 7] : sizes[code & 7]) * scale / 8;
    }
    char name[64];
    snprintf(name, sizeof name, "%s.weight%s", matrix, divides ? "_packed" : "");
    add_bytes(file, name, MATRIX(NVFP4_SIDE, NVFP4_SIDE / 2), "U8", codes);
    snprintf(name, sizeof name, "%s.weight_scale", matrix);
    add_bytes(file, name, MATRIX(NVFP4_SIDE, NVFP4_SIDE / 16), "F8_E4M3", scales);
    snprintf(name, sizeof name, "%s.weight_%s", matrix, divides ? "global_scale" : "scale_2");
    add_tensor(file, name, VECTOR(1), (float[]){divides ? 8 : 0.125f});
    return values;
}

TEST(nvfp4_in_safetensors) {
    const swiglu_config config = {.d_model = NVFP4_SIDE, .d_hidden = NVFP4_SIDE};
    const float *x = random_floats(NVFP4_SIDE, 1);
    write_file("x.f32", x, NVFP4_SIDE * sizeof *x);
    for (int divides = 0; divides < 2; divides++) {
        fixture file = new_fixture(NULL);
        swiglu_weights weights = {.gate = add_nvfp4(&file, "gate_proj", divides)};
        weights.up = add_nvfp4(&file, "up_proj", divides);
        weights.down = add_nvfp4(&file, "down_proj", divides);
        save(&file, "m.safetensors");
        assert_holds(run(BENCH "--model m.safetensors" APPLY).out, "NVFP4");
        const reference_layer reference = reference_layer_of(&config, &weights);
        assert_matches(read_floats("y.f32", NVFP4_SIDE), 0,
                       reference_forward(&reference, table_of(x, 1, NVFP4_SIDE, 0)).y);
    }
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(
        CASE(gguf_scales_a_matrix_or_each_expert), CASE(multipliers_scale_the_bias_too),
        CASE(fp8_has_a_scale_for_the_matrix_each_row_or_each_tile), CASE(nvfp4_in_safetensors));
}
