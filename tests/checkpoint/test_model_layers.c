/* swiglu-bench --model finds the right matrices and the right activation. */
#include "layer.h"

static const swiglu_activation gpt_oss = {
    .beta = 1.702f, .gate_max = 7, .up_limit = 7, .up_offset = 1};

TEST(every_naming_in_every_float_type) {
    static const layer_names all[] = {
        {.gate = "gate_proj", .up = "up_proj", .down = "down_proj", .biases = true},
        {.gate = "wi_0", .up = "wi_1", .down = "wo"},
        {.gate = "w1", .up = "v", .down = "w2"},
        {.gate = "w1", .up = "w3", .down = "w2"},
        {.gate = "w1", .up = "w2", .down = "w3"},
        {.gate = "fc1_g", .up = "fc1_x", .down = "fc2"},
        {.up = "gate_up_proj", .down = "down_proj", .fused = true},
        {.up = "w12", .down = "w3", .fused = true, .biases = true},
        {.up = "w12", .down = "w2", .fused = true},
        {.up = "weights_in", .down = "weights_out", .fused = true},
        {.up = "dense_h_to_4h", .down = "dense_4h_to_h", .fused = true},
        {.up = "net.0.proj",
         .down = "net.2",
         .fused = true,
         .layout = SWIGLU_UP_FIRST,
         .biases = true},
        {.up = "fc1", .down = "fc2", .fused = true, .layout = SWIGLU_UP_FIRST},
        {.up = "fc1", .down = "fc2", .biases = true},
        {.up = "wi", .down = "wo"},
        {.up = "Wi", .down = "Wo", .fused = true},
        {.up = "input_linear", .down = "output_linear", .fused = true},
        {.up = "linear_fc1", .down = "linear_fc2"},
        {.up = "lin1", .down = "lin2"},
        {.up = "intermediate.dense", .down = "output.dense"},
        {.up = "c_fc", .down = "c_proj", .biases = true},
    };
    static const swiglu_type types[] = {SWIGLU_F32, SWIGLU_F16, SWIGLU_BF16};
    for (size_t i = 0; i < COUNT(all); i++) {
        fixture file = new_fixture(NULL);
        file.type = types[i % COUNT(types)];
        const stored_layer layer = add_layer(&file, i % 2 ? "" : "layers.0.mlp.", all[i]);
        const buffer bytes = as_safetensors(&file, i % 4);
        write_file("m.safetensors", bytes.data, bytes.size);
        assert_holds(assert_applies(&layer, "m.safetensors"), all[i].up);
        release_guarded();
    }
}

TEST(layout_flag_overrides_the_names) {
    static const char *const flags[] = {"m.safetensors --layout gate-first",
                                        "m.safetensors --layout up-first --pack",
                                        "m.safetensors --layout=interleaved"};
    for (swiglu_layout layout = 0; layout < COUNT(flags); layout++) {
        fixture file = new_fixture(NULL);
        const layer_names names = {
            .up = "fc1", .down = "fc2", .fused = true, .layout = layout, .biases = true};
        const stored_layer layer = add_layer(&file, "", names);
        save(&file, "m.safetensors");
        assert_applies(&layer, flags[layout]);
    }
    assert_fails("gate-first|sideways", BENCH "--model m.safetensors --layout sideways" APPLY);
}

TEST(layers_keep_their_numbers_and_stacks_follow_each_other) {
    const layer_names t5 = {.gate = "wi_0", .up = "wi_1", .down = "wo"};
    fixture file = new_fixture(NULL);
    const stored_layer decoder = add_layer(&file, "decoder.block.0.layer.2.DenseReluDense.", t5);
    const stored_layer tenth = add_layer(&file, "encoder.block.10.layer.1.DenseReluDense.", t5);
    const stored_layer second = add_layer(&file, "encoder.block.2.layer.1.DenseReluDense.", t5);
    const stored_layer last = add_layer(&file, "a.0.", (layer_names){.up = "lin1", .down = "lin2"});
    save(&file, "m.safetensors");
    assert_applies(&last, "m.safetensors --layer 12");
    assert_applies(&second, "m.safetensors");
    assert_applies(&second, "m.safetensors --layer 2");
    assert_applies(&tenth, "m.safetensors --layer 10");
    assert_applies(&decoder, "m.safetensors --layer 11");
    assert_holds(run(BENCH "--model m.safetensors --list").out, " 11 |decoder.block.0|separate");
    assert_fails("no layer 3|2 to 12", BENCH "--model m.safetensors --layer 3" APPLY);
}

TEST(activation_comes_from_flag_or_config_or_default) {
    const struct {
        const char *config, *said;
        swiglu_activation activation;
    } cases[] = {
        {"{}", "silu, by default", {0}},
        {"\xef\xbb\xbf{\"hidden_act\": \"relu\"}\r\n",
         "relu, from config.json",
         {.function = SWIGLU_RELU}},
        {"{\"hidden_act\": \"gelu\"}", "gelu, from", {.function = SWIGLU_GELU}},
        {"{\"hidden_act\": \"gelu\", \"model_type\": \"gemma\"}",
         "gelu-tanh",
         {.function = SWIGLU_GELU_TANH}},
        {"{\"feed_forward_proj\": \"gated-gelu\"}", "gelu-tanh", {.function = SWIGLU_GELU_TANH}},
        {"{\"vision_config\": {\"hidden_act\": \"relu\"},"
         " \"text_config\": {\"hidden_activation\": \"gelu_pytorch_tanh\"}}",
         "gelu-tanh",
         {.function = SWIGLU_GELU_TANH}},
        {"{\"hidden_act\": \"gelu\", \"use_swiglu_ffn\": true}", "silu, from", {0}},
        {"{\"limits\": [-Infinity, NaN, Infinity], \"hidden_act\": \"relu2\"}",
         "relu2",
         {.function = SWIGLU_RELU_SQUARED}},
        {"{\"hidden_act\": \"quick_gelu\"}", "quick-gelu", {.beta = 1.702f}},
        {"{\"hidden_act\": \"silu\", \"model_type\": \"gpt_oss\"}", "gpt-oss", gpt_oss},
        {"{\"hidden_act\": \"silu\", \"swiglu_limit\": 10}",
         "clamped at 10",
         {.gate_max = 10, .up_limit = 10}},
    };
    fixture file = new_fixture(NULL);
    stored_layer layer = add_layer(&file, "model.layers.0.mlp.", llama_names);
    run("mkdir 'a folder'");
    save(&file, "a folder/m.safetensors");
    for (size_t i = 0; i < COUNT(cases); i++) {
        write_text("a folder/config.json", cases[i].config);
        layer.config.activation = cases[i].activation;
        assert_holds(assert_applies(&layer, "'a folder/m.safetensors'"), cases[i].said);
    }
    write_text("a folder/config.json", "{\"hidden_act\": \"mish\"}");
    assert_fails("mish|config.json|--activation", BENCH "--model 'a folder'" APPLY);
    write_text("a folder/config.json", "{\"hidden_act\": ");
    assert_fails("config.json|not valid JSON", BENCH "--model 'a folder'" APPLY);
    layer.config.activation = (swiglu_activation){.function = SWIGLU_SIGMOID};
    assert_holds(assert_applies(&layer, "'a folder' --activation Sigmoid"), "from --activation");
    assert_fails("tanh|gelu-tanh", BENCH "--model 'a folder' --activation tanh" APPLY);
}

TEST(gguf_architecture_gives_activation_and_form) {
    const layer_names fused = {.up = "ffn_up", .down = "ffn_down", .fused = true};
    const layer_names plain = {.up = "ffn_up", .down = "ffn_down"};
    const struct {
        const char *architecture, *said;
        layer_names names;
        swiglu_type type;
        swiglu_function function;
    } cases[] = {
        {"llama", "silu, from architecture", gguf_names, SWIGLU_Q4_0, SWIGLU_SWISH},
        {"gemma3", "gelu-tanh, from architecture", gguf_names, SWIGLU_BF16, SWIGLU_GELU_TANH},
        {"phi3", "gate-first", fused, SWIGLU_Q8_0, SWIGLU_SWISH},
        {"t5", "plain|relu", plain, SWIGLU_F16, SWIGLU_RELU},
        {"codeshell", "plain|gelu-tanh", plain, SWIGLU_F32, SWIGLU_GELU_TANH},
        {"arcee", "plain|relu2", plain, SWIGLU_F32, SWIGLU_RELU_SQUARED},
        {"modern-bert", "gate-first|gelu,", fused, SWIGLU_F32, SWIGLU_GELU},
        {"unheard-of", "by default", gguf_names, SWIGLU_F32, SWIGLU_SWISH},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture file = new_fixture(cases[i].architecture);
        file.type = cases[i].type;
        stored_layer layer = add_layer(&file, "blk.0.", cases[i].names);
        layer.config.activation.function = cases[i].function;
        save(&file, "m.gguf");
        assert_holds(assert_applies(&layer, "m.gguf"), cases[i].said);
    }
    fixture file = new_fixture("llama");
    add_layer(&file, "blk.0.", plain);
    save(&file, "m.gguf");
    assert_fails("blk.0.ffn_gate.weight is missing", BENCH "--model m.gguf" APPLY);
}

TEST(experts_under_their_own_names) {
    fixture file = new_fixture(NULL);
    add_layer(&file, "layers.0.mlp.experts.0.", llama_names);
    const stored_layer second = add_layer(&file, "layers.0.mlp.experts.1.", llama_names);
    const stored_layer shared = add_layer(&file, "layers.0.mlp.shared_expert.", llama_names);
    const stored_layer dense = add_layer(&file, "layers.1.mlp.", llama_names);
    save(&file, "m.safetensors");
    assert_applies(&second, "m.safetensors --layer 0 --expert 1");
    assert_applies(&shared, "m.safetensors --layer 0 --expert shared");
    assert_applies(&dense, "m.safetensors --layer 1");
    assert_fails("mixture of 2 experts|--expert", BENCH "--model m.safetensors" APPLY);
    assert_fails("no expert 2|has 2", BENCH "--model m.safetensors --expert 2" APPLY);
    assert_fails("no shared", BENCH "--model m.safetensors --layer 1 --expert shared" APPLY);
    assert_fails("--expert|-1", BENCH "--model m.safetensors --expert -1" APPLY);
}

TEST(experts_stacked_in_gguf) {
    fixture file = new_fixture("gpt-oss");
    stored_layer last = {.config = {.d_model = D, .d_hidden = H, .activation = gpt_oss}};
    swiglu_weights *w = &last.weights;
    w->gate_bias = add_random(&file, "blk.0.ffn_gate_exps.bias", MATRIX(3, H)) + 2 * H;
    w->down_bias = add_random(&file, "blk.0.ffn_down_exps.bias", MATRIX(3, D)) + 2 * D;
    file.type = SWIGLU_Q8_0;
    w->gate = add_random(&file, "blk.0.ffn_gate_exps.weight", STACK(3, H, D)) + 2 * H * D;
    w->up = add_random(&file, "blk.0.ffn_up_exps.weight", STACK(3, H, D)) + 2 * H * D;
    w->down = add_random(&file, "blk.0.ffn_down_exps.weight", STACK(3, D, H)) + 2 * H * D;
    save(&file, "m.gguf");
    assert_holds(assert_applies(&last, "m.gguf --expert 2"), "expert 2|gpt-oss");
}

static const float *transpose(const float *values, size_t rows, size_t columns) {
    float *result = guarded_floats(rows * columns);
    for (size_t i = 0; i < rows * columns; i++)
        result[i % columns * rows + i / columns] = values[i];
    return result;
}

TEST(experts_stacked_transposed_and_interleaved) {
    fixture file = new_fixture(NULL);
    file.type = SWIGLU_BF16;
    const float *fused = add_random(&file, "0.experts.gate_up_proj", STACK(2, D, 2 * H));
    const float *bias = add_random(&file, "0.experts.gate_up_proj_bias", MATRIX(2, 2 * H));
    const float *down = add_random(&file, "0.experts.down_proj", STACK(2, H, D));
    stored_layer last = {.config = {.d_model = D, .d_hidden = H, .activation = gpt_oss},
                         .weights.down = transpose(down + H * D, H, D)};
    unfuse_into(&last, SWIGLU_INTERLEAVED, transpose(fused + 2 * H * D, D, 2 * H), bias + 2 * H);
    save(&file, "m.safetensors");
    assert_applies(&last, "m.safetensors --expert 1 --activation gpt-oss");
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(CASE(every_naming_in_every_float_type), CASE(layout_flag_overrides_the_names),
                     CASE(layers_keep_their_numbers_and_stacks_follow_each_other),
                     CASE(activation_comes_from_flag_or_config_or_default),
                     CASE(gguf_architecture_gives_activation_and_form),
                     CASE(experts_under_their_own_names), CASE(experts_stacked_in_gguf),
                     CASE(experts_stacked_transposed_and_interleaved));
}
