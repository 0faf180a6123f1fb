/* swiglu-bench --model applies whatever changes a layer, refuses it by name, or says that it
 * guessed. */
#include "layer.h"

static const layer_names plain_fc = {.up = "fc1", .down = "fc2"};

TEST(clamps_in_gguf_come_before_or_after_the_function) {
    static const struct {
        const char *architecture, *key;
        swiglu_activation activation;
    } cases[] = {
        {"deepseek4", "deepseek4.swiglu_clamp_exp", {.gate_max = 2, .up_limit = 2}},
        {"step35", "step35.swiglu_clamp_shexp", {.function_max = 2, .up_limit = 2}},
        {"step35", "step35.swiglu_clamp_exp", {0}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture file = new_fixture(cases[i].architecture);
        add_numbers(&file, cases[i].key, 2, (int32_t[]){0, 2});
        const stored_layer first = add_layer(&file, "blk.0.", gguf_names);
        stored_layer second = add_layer(&file, "blk.1.", gguf_names);
        second.config.activation = cases[i].activation;
        save(&file, "m.gguf");
        assert_applies_warning(&first, "m.gguf", NULL);
        assert_applies_warning(&second, "m.gguf --layer 1", NULL);
    }
}

TEST(gguf_keys_that_cannot_be_applied_are_named) {
    static const char *const cases[][3] = {
        {"novel", "novel.swiglu_clamp_shexp", "novel.swiglu_clamp_shexp|not known where"},
        {"llama", "llama.activation.gain", "llama.activation.gain"},
        {"llama", "prism.hadamard.version", "prism.hadamard.version|rotated"},
        {"gemma3n", "gemma3n.block_count", "activation sparsity"},
        {"kimi-k3", "kimi-k3.block_count", "situ"},
    };
    write_input();
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture file = new_fixture(cases[i][0]);
        add_number(&file, cases[i][1], 2);
        const stored_layer layer = add_layer(&file, "blk.0.", gguf_names);
        save(&file, "m.gguf");
        assert_fails(cases[i][2], BENCH "--model m.gguf" APPLY);
        assert_applies_warning(&layer, "m.gguf --activation silu", cases[i][2]);
    }
}

TEST(a_tensor_that_is_left_over_is_refused_unless_it_lies_apart) {
    static const struct {
        const char *path, *stem, *name;
        size_t length;
        bool apart;
    } cases[] = {
        {"m.safetensors", "0.mlp.", "0.mlp.norm.weight", H, false},
        {"m.safetensors", "0.mlp.", "0.mlp.act_fn.alpha", 1, false},
        {"m.safetensors", "0.mlp.", "0.mlp.up_proj.weight_scale", 1, false},
        {"m.safetensors", "0.", "0.down_proj.lora_A.weight", 2, false},
        {"m.safetensors", "0.", "0.anything", H, false},
        {"m.gguf", "blk.0.", "blk.0.ffn_novel.weight", D, false},
        {"m.gguf", "blk.0.", "blk.0.ffn.act.scales", H, false},
        {"m.safetensors", "0.mlp.", "0.mlp.up_proj.input_scale", 1, true},
        {"m.safetensors", "0.mlp.", "0.post_attention_layernorm.weight", D, true},
        {"m.safetensors", "0.", "0.self_attn.qkv.scale", H, true},
        {"m.gguf", "blk.0.", "blk.0.ffn_norm.weight", D, true},
    };
    write_text("config.json", "{\"hidden_act\": \"silu\"}");
    write_input();
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture file = new_fixture("llama");
        const bool gguf = strstr(cases[i].path, ".gguf") != NULL;
        const stored_layer layer = add_layer(&file, cases[i].stem, gguf ? gguf_names : llama_names);
        add_random(&file, cases[i].name, VECTOR(cases[i].length));
        save(&file, cases[i].path);
        if (cases[i].apart)
            assert_applies_warning(&layer, cases[i].path, NULL);
        else
            assert_fails(cases[i].name, BENCH "--model %s" APPLY, cases[i].path);
        release_guarded();
    }
}

TEST(config_describes_each_part_or_the_guess_is_named) {
#define TOWERS                                                                                     \
    "{\"text_config\": {\"hidden_act\": \"silu\", \"vocab_size\": 9}, \"vision_config\": {},"      \
    " \"audio_config\": {\"activation_function\": \"relu\"}}"
    static const struct {
        const char *config, *stem;
        swiglu_function function;
        const char *warning;
    } cases[] = {
        {TOWERS, "audio_tower.layers.0.", SWIGLU_RELU, NULL},
        {TOWERS, "model.layers.0.mlp.", SWIGLU_SWISH, NULL},
        {TOWERS, "visual.blocks.0.mlp.", SWIGLU_SWISH, "silu is a guess|--activation"},
        {TOWERS, "projector.", SWIGLU_SWISH, "\"projector\"|guess|--activation"},
        {"{\"architecture\": \"vit_base\"}", "blocks.0.mlp.", SWIGLU_GELU, "gelu is a guess"},
        {"{\"model_type\": \"bloom\"}", "h.0.mlp.", SWIGLU_GELU_TANH, NULL},
        {"{\"hidden_act\": \"gelu\", \"decoder_hidden_act\": \"relu\"}", "decoder.layers.0.",
         SWIGLU_RELU, NULL},
        {"{\"hidden_act\": \"gelu\", \"per_layer_config\": {\"03\": {\"hidden_act\": \"relu\"}}}",
         "layers.3.mlp.", SWIGLU_RELU, NULL},
        {"{\"hidden_act\": \"relu\", \"ffn_output_scale\": 2}", "0.", SWIGLU_RELU,
         "ffn_output_scale|not applied"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture file = new_fixture(NULL);
        stored_layer layer = add_layer(&file, cases[i].stem, plain_fc);
        layer.config.activation.function = cases[i].function;
        save(&file, "m.safetensors");
        write_text("config.json", cases[i].config);
        assert_applies_warning(&layer, "m.safetensors", cases[i].warning);
        release_guarded();
    }
}

TEST(config_has_values_for_each_layer) {
    fixture file = new_fixture(NULL);
    add_layer(&file, "0.mlp.", llama_names);
    stored_layer layer = add_layer(&file, "1.mlp.", llama_names);
    save(&file, "m.safetensors");
    write_text("config.json", "{\"hidden_act\": \"silu\", \"swiglu_limits_shared\": [null, 2],"
                              " \"activation_sparsity_pattern\": [0.95, 0]}");
    layer.config.activation = (swiglu_activation){.function_max = 2, .up_limit = 2};
    assert_applies_warning(&layer, "m.safetensors --layer 1", NULL);
    assert_fails("activation_sparsity_pattern", BENCH "--model m.safetensors" APPLY);
    layer.config.activation = (swiglu_activation){0};
    assert_applies_warning(&layer, "m.safetensors --layer 1 --activation silu", "clamp at 2");
}

TEST(a_fused_order_is_known_or_named_as_a_guess) {
    for (swiglu_layout layout = SWIGLU_GATE_FIRST; layout <= SWIGLU_UP_FIRST; layout++) {
        const bool known = layout == SWIGLU_GATE_FIRST;
        fixture file = new_fixture(NULL);
        const stored_layer layer =
            add_layer(&file, "0.",
                      (layer_names){.up = "fc1", .down = "fc2", .fused = true, .layout = layout});
        save(&file, "m.safetensors");
        write_text("config.json", known ? "{\"hidden_act\": \"silu\", \"model_type\": \"moshi\"}"
                                        : "{\"hidden_act\": \"silu\"}");
        assert_applies_warning(&layer, "m.safetensors",
                               known ? NULL : "up-first is a guess|--layout");
        if (!known) assert_applies_warning(&layer, "m.safetensors --layout up-first", NULL);
    }
}

TEST(an_rmsnorm_before_down_is_applied) {
    fixture file = new_fixture(NULL);
    stored_layer layer = add_layer(&file, "0.mlp.", llama_names);
    const swiglu_norm norm = {add_random(&file, "0.mlp.ffn_sub_norm.weight", VECTOR(H)), 0.5f};
    save(&file, "m.safetensors");
    write_text("config.json", "{\"hidden_act\": \"relu2\", \"rms_norm_eps\": 0.5}");
    layer.config.activation.function = SWIGLU_RELU_SQUARED;
    const reference_layer reference = reference_layer_of(&layer.config, &layer.weights);
    const table hidden = reference_forward(&reference, table_of(write_input(), ROWS, D, 0)).hidden;
    const table y = reference_project(&reference.down, reference_rmsnorm(&norm, hidden));
    for (int pack = 0; pack < 2; pack++) {
        run(BENCH "--model m.safetensors %s" APPLY, pack ? "--pack" : "");
        assert_matches(read_floats("y.f32", ROWS * D), 0, y);
    }
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(CASE(clamps_in_gguf_come_before_or_after_the_function),
                     CASE(gguf_keys_that_cannot_be_applied_are_named),
                     CASE(a_tensor_that_is_left_over_is_refused_unless_it_lies_apart),
                     CASE(config_describes_each_part_or_the_guess_is_named),
                     CASE(config_has_values_for_each_layer),
                     CASE(a_fused_order_is_known_or_named_as_a_guess),
                     CASE(an_rmsnorm_before_down_is_applied));
}
