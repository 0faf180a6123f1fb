/* swiglu-bench --model on shards and folders, and on files that are wrong. */
#include "layer.h"

/* Layer 0's down projection is in the second shard, as happens where a shard fills up. */
static stored_layer save_shards(const char *first, const char *second, layer_names names) {
    fixture one = new_fixture("llama"), two = new_fixture(NULL);
    const bool gguf = strstr(first, ".gguf") != NULL;
    stored_layer layer = {.config = {.d_model = D, .d_hidden = H}};
    layer.weights.gate =
        add_random(&one, gguf ? "0.ffn_gate.weight" : "0.gate_proj.weight", MATRIX(H, D));
    layer.weights.up =
        add_random(&one, gguf ? "0.ffn_up.weight" : "0.up_proj.weight", MATRIX(H, D));
    layer.weights.down =
        add_random(&two, gguf ? "0.ffn_down.weight" : "0.down_proj.weight", MATRIX(D, H));
    add_layer(&two, "1.", names);
    save(&one, first);
    save(&two, second);
    return layer;
}

TEST(shards_open_by_any_of_their_names) {
    run("mkdir shards split");
    stored_layer layer = save_shards("shards/m-00001-of-00002.safetensors",
                                     "shards/m-00002-of-00002.safetensors", llama_names);
    assert_applies(&layer, "shards");
    assert_applies(&layer, "shards/");
    assert_applies(&layer, "shards/m-00002-of-00002.safetensors --layer 0");
    run("rm shards/m-00002*");
    assert_fails("0.down_proj.weight is missing|shards missing: 1 of 2",
                 BENCH "--model shards" APPLY);

    layer = save_shards("split/m-00001-of-00002.gguf", "split/m-00002-of-00002.gguf", gguf_names);
    assert_holds(assert_applies(&layer, "split/m-00001-of-00002.gguf"), "from architecture");
}

TEST(an_index_says_which_files_count) {
    static const char index[] = "indexed/model.safetensors.index.json";
    run("mkdir indexed");
    assert_fails("holds no .safetensors or .gguf", BENCH "--model indexed --list");
    const stored_layer layer =
        save_shards("indexed/a.safetensors", "indexed/b.safetensors", llama_names);
    assert_fails("several models|a.safetensors and b.safetensors", BENCH "--model indexed --list");
    write_text(index, "{\"weight_map\": {\"p\": \"a.safetensors\", \"q\": \"b.safetensors\","
                      " \"r\": \"a.safetensors\", \"s\": \"not-fetched.safetensors\"}}");
    assert_applies(&layer, "indexed");
    assert_applies(&layer, index);
    write_text(index, "{\"weight_map\": {\"p\": \"../x.f32\"}}");
    assert_fails("maps p to no file beside it", BENCH "--model indexed --list");
    write_text(index, "{}");
    assert_fails("weight_map", BENCH "--model indexed --list");
}

TEST(a_missing_shard_never_hides_a_part_of_the_layer) {
    static const char shard[] = "half/m-00001-of-00002.safetensors";
    static const char index[] = "half/m.safetensors.index.json";
    run("mkdir half");
    write_text("half/config.json", "{\"hidden_act\": \"silu\"}");
    fixture file = new_fixture(NULL);
    const stored_layer layer = add_layer(&file, "0.mlp.", llama_names);
    add_layer(&file, "1.mlp.", llama_names);
    add_random(&file, "1.mlp.up_proj.bias", VECTOR(H));
    add_layer(&file, "2.mlp.", (layer_names){.up = "up_proj", .down = "down_proj"});
    save(&file, shard);
    assert_applies_warning(&layer, shard, "shards are missing|bias");
    assert_fails("gate_proj.weight lacks the bias|missing shard",
                 BENCH "--model half --layer 1" APPLY);
    assert_fails("2.mlp.gate_proj.weight is missing",
                 BENCH "--model half --layer 2 --activation relu2" APPLY);
    write_text(index, "{\"weight_map\": {\"0.norm.weight\": \"m-00002-of-00002.safetensors\"}}");
    assert_applies_warning(&layer, shard, NULL);
    write_text(index,
               "{\"weight_map\": {\"0.mlp.up_proj.bias\": \"m-00002-of-00002.safetensors\"}}");
    assert_fails("0.mlp.up_proj.bias is in a missing shard", BENCH "--model half" APPLY);
}

static stored_layer save_model(void) {
    fixture file = new_fixture("llama");
    const stored_layer layer = add_layer(&file, "blk.0.", gguf_names);
    save(&file, "m.gguf");
    save(&file, "m.safetensors");
    write_input();
    return layer;
}

TEST(bad_models_name_their_fault_and_write_nothing) {
    static const struct {
        const char *making, *message;
    } cases[] = {
        {"head -c 20000 m.safetensors", "truncated|ffn_up"},
        {"head -c 100 m.safetensors", "truncated|header"},
        {"head -c 20000 m.gguf", "truncated|ffn_up"},
        {"head -c 100 m.gguf", "truncated|header"},
        {"head -c 5 m.safetensors", "truncated|5 bytes"},
        {":", "empty"},
        {"echo Once upon a time", "not a safetensors or GGUF file"},
        {"echo version https://git-lfs.github.com/spec/v1", "Git LFS"},
        {"printf '\\n<HTML lang=en>'", "web page"},
        {"printf 'PK\\003\\004 and more'", "PyTorch"},
    };
    save_model();
    run("rm -f y.f32");
    for (size_t i = 0; i < COUNT(cases); i++) {
        run("%s >bad", cases[i].making);
        assert_fails(cases[i].message, BENCH "--model bad" APPLY);
    }
    assert_fails("nowhere|No such file", BENCH "--model nowhere" APPLY);
    assert_fails("no layer 1", BENCH "--model m.gguf --layer 1" APPLY);
}

TEST(bad_layers_name_their_fault) {
    write_input();
    fixture file = new_fixture("llama");
    add_random(&file, "embedding", MATRIX(D, D));
    save(&file, "m.safetensors");
    assert_fails("no FFN layer|embedding", BENCH "--model m.safetensors --list");

    add_random(&file, "0.gate_proj.weight", MATRIX(H, D));
    add_random(&file, "0.up_proj.weight", MATRIX(H + 1, D));
    add_random(&file, "0.down_proj.weight", MATRIX(D, H));
    add_layer(&file, "1.", llama_names);
    add_random(&file, "1.up_proj.bias", VECTOR(D));
    add_opaque(&file, "2.gate_up_proj.weight", MATRIX(2 * H, D), 24, "F8_E5M2");
    add_random(&file, "2.down_proj.weight", MATRIX(D, H));
    save(&file, "m.safetensors");
    save(&file, "m.gguf");
    assert_fails("0.up_proj.weight is [97, 32]|[32, 96]", BENCH "--model m.safetensors" APPLY);
    assert_fails("1.up_proj.bias is [32]|[96, 32]", BENCH "--model m.safetensors --layer 1" APPLY);
    assert_fails("unsupported type F8_E5M2", BENCH "--model m.safetensors --layer 2" APPLY);
    assert_fails("unsupported type I8 (id 24)", BENCH "--model m.gguf --layer 2" APPLY);
    assert_holds(run(BENCH "--model m.gguf --list").err, "layer 0 cannot be run|I8");
}

TEST(bad_rows_and_outputs_lose_nothing) {
    save_model();
    write_text("y.f32", "an earlier result");
    run("head -c 132 x.f32 >short.f32; : >empty.f32; printf '\\223NUMPY%%122s' '' >x.npy");
#define MODEL BENCH "--model m.gguf "
    assert_fails("short.f32|132 bytes|32 floats", MODEL "--input short.f32 --output y.f32");
    assert_fails("empty.f32 is empty", MODEL "--input empty.f32 --output y.f32");
    assert_fails(".npy file", MODEL "--input x.npy --output y.f32");
    assert_fails("none.f32|No such file", MODEL "--input none.f32 --output y.f32");
    assert_fails("cannot write no/y.f32", MODEL "--input x.f32 --output no/y.f32");
    assert_fails("cannot write .|directory", MODEL "--input x.f32 --output .");
    assert_fails("overwrite the model", MODEL "--input x.f32 --output ./m.gguf");
    assert_fails("overwrite the input", MODEL "--input x.f32 --output x.f32");
    assert_fails("int8_activations", MODEL "--int8-activations" APPLY);
    assert_fails("fused|separate", MODEL "--layout up-first" APPLY);
    /* The disk fills up after 1 KB, which LLVM's OpenMP needs for a file of its own. */
    run("cat x.f32 x.f32 x.f32 x.f32 x.f32 >long.f32");
    assert_fails("cannot write y.f32",
                 "trap '' XFSZ; ulimit -f 2; " MODEL "--input long.f32 --output y.f32");
}

TEST(output_goes_through_links_and_pipes) {
    const stored_layer layer = save_model();
    assert_applies(&layer, "m.gguf");
    run("ln -s target.f32 link.f32 && : >target.f32");
    run(MODEL "--input x.f32 --output link.f32 && test -L link.f32 && cmp target.f32 y.f32");
    run(MODEL "--input x.f32 --output /dev/stdout | cmp - y.f32");
    run(MODEL "--input x.f32 --output /dev/stdout >>target.f32");
    run("cat y.f32 y.f32 | cmp - target.f32");
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(CASE(shards_open_by_any_of_their_names), CASE(an_index_says_which_files_count),
                     CASE(a_missing_shard_never_hides_a_part_of_the_layer),
                     CASE(bad_models_name_their_fault_and_write_nothing),
                     CASE(bad_layers_name_their_fault), CASE(bad_rows_and_outputs_lose_nothing),
                     CASE(output_goes_through_links_and_pipes));
}
