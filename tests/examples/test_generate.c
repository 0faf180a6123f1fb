/* swiglu-generate on small models. The stories test and compare/ check it against others. */
#include "support/model_file.h"

#include <math.h>
#include <stdio.h>

enum { D = 32, H = 64, KV = 16, WORDS = 32, CONTEXT = 600, END = 7 };

static void add_sizes(fixture *file) {
    add_number(file, "llama.embedding_length", D);
    add_number(file, "llama.feed_forward_length", H);
    add_number(file, "llama.block_count", 1);
    add_number(file, "llama.context_length", CONTEXT);
    add_number(file, "llama.attention.head_count", 4);
    add_number(file, "llama.attention.head_count_kv", 2);
}

/* A counting model follows each id with the next: its embedding is far larger than what the block
 * adds, and its head shifts by one. Otherwise all is random, and the head is the embedding. */
static fixture new_model(swiglu_type type, bool counting) {
    fixture file = new_fixture("llama");
    add_sizes(&file);
    float ones[D], embedding[WORDS * D] = {0}, head[WORDS * D] = {0};
    for (size_t i = 0; i < D; i++) {
        ones[i] = 1;
        embedding[i * D + i] = 1000;
        head[(i + 1) % WORDS * D + i] = 1;
    }
    add_tensor(&file, "blk.0.attn_norm.weight", VECTOR(D), ones);
    add_tensor(&file, "blk.0.ffn_norm.weight", VECTOR(D), ones);
    add_tensor(&file, "output_norm.weight", VECTOR(D), ones);
    add_random(&file, "blk.0.attn_q.weight", MATRIX(D, D));
    file.type = type;
    add_random(&file, "blk.0.attn_k.weight", MATRIX(KV, D));
    add_random(&file, "blk.0.attn_v.weight", MATRIX(KV, D));
    add_random(&file, "blk.0.attn_output.weight", MATRIX(D, D));
    add_random(&file, "blk.0.ffn_gate.weight", MATRIX(H, D));
    add_random(&file, "blk.0.ffn_up.weight", MATRIX(H, D));
    add_random(&file, "blk.0.ffn_down.weight", MATRIX(D, H));
    add_tensor(&file, "token_embd.weight", MATRIX(WORDS, D),
               counting ? embedding : random_floats(WORDS * D, 1));
    if (counting) add_tensor(&file, "output.weight", MATRIX(WORDS, D), head);
    return file;
}

static void save_counting_model(const char *spelling, const char *const pieces[END + 1],
                                const int32_t kinds[END + 1]) {
    fixture file = new_model(SWIGLU_F16, true);
    add_text(&file, "tokenizer.ggml.model", spelling);
    add_texts(&file, "tokenizer.ggml.tokens", END + 1, pieces);
    add_numbers(&file, "tokenizer.ggml.token_type", END + 1, kinds);
    add_number(&file, "tokenizer.ggml.eos_token_id", END);
    save(&file, "m.gguf");
}

TEST(prints_sentencepiece_text_and_stops_at_the_end) {
    save_counting_model(
        "llama", (const char *[]){"<s>", "▁Once", "▁up", "on", "<0x0A>", "▁▁é", "%s", "</s>"},
        (int32_t[]){3, 1, 1, 1, 6, 1, 1, 3});
    const outcome result = run(GENERATE "m.gguf --ids 0,1 --steps 20");
    assert_string_equal(result.out, "Once upon\n  é%s\n");
    assert_holds(result.err, "prefill: 2 tokens|decode: 5 tokens|tokens/s");
    assert_string_equal(run(GENERATE "--print-ids m.gguf --ids='[0, 4]'").out, "5 6 7\n");
    assert_string_equal(run(GENERATE "m.gguf --ids 5 --steps=4 --print-ids --ignore-eos").out,
                        "6 7 8 9\n");
}

TEST(prints_byte_level_text) {
    save_counting_model("gpt2",
                        (const char *[]){"<s>", "Hi", "ĠcafÃ", "©Ċ", "âĤ¬", "ÃŃ", "<é>", "</s>"},
                        (int32_t[]){3, 1, 1, 1, 1, 1, 4, 3});
    assert_string_equal(run(GENERATE "m.gguf --ids 0").out, "Hi café\n€í<é>\n");
}

/* The prompt is longer than one batch. Attention adds up in another order for a batch, so only with
 * f32 activations does it stay within a few hundred roundings of decoding. */
TEST(prefill_agrees_with_decoding_and_has_the_same_bits_on_any_threads) {
    static const char *const arithmetics[] = {"--pack", "--pack --int8-activations", "--fast"};
    enum { STEPS = 520 };
    const fixture file = new_model(SWIGLU_Q8_0, false);
    const float *logits[COUNT(arithmetics)];
    save(&file, "m.gguf");
    for (size_t i = 0; i < COUNT(arithmetics); i++) {
        run(GENERATE "m.gguf %s --ids 3 --steps %d --print-ids --threads 1 --logits a >ids",
            arithmetics[i], STEPS);
        for (int threads = 1; threads <= 2; threads++)
            run(GENERATE
                "m.gguf %s --ids \"3 $(cat ids)\" --steps 1 --print-ids --threads %d --logits b%d",
                arithmetics[i], threads, threads);
        logits[i] = read_floats("a", STEPS * WORDS);
        const float *prefilled = read_floats("b1", (STEPS + 1) * WORDS);
        assert_same_bits(read_floats("b2", (STEPS + 1) * WORDS), prefilled, (STEPS + 1) * WORDS);
        for (size_t j = 0; i == 0 && j < STEPS * WORDS; j++)
            assert_near(prefilled[j], logits[i][j], 256 * ROUNDOFF * (1 + fabsf(logits[i][j])));
    }
    assert_memory_not_equal(logits[0], logits[1], WORDS * sizeof(float));
    assert_same_bits(logits[2], logits[1], STEPS * WORDS);
}

/* The same ids each time, so that two files' logits can be compared. */
static const float *logits_of(const fixture *file) {
    save(file, "m.gguf");
    run(GENERATE "m.gguf --ids 1,5,9,2 --steps 1 --print-ids --logits a");
    return read_floats("a", 4 * WORDS);
}

/* The fixtures share their buffers, so each must be used before the next is changed. */
TEST(keys_and_scales_change_the_logits_as_in_llama_cpp) {
    const fixture base = new_model(SWIGLU_F32, false);
    const float *plain = logits_of(&base);
    fixture file = base;
    add_real(&file, "llama.rope.scaling.factor", 4);
    const float *stretched = logits_of(&file);
    assert_memory_not_equal(stretched, plain, 4 * WORDS * sizeof(float));
    file = base;
    add_real(&file, "llama.rope.scale_linear", 4);
    assert_same_bits(logits_of(&file), stretched, 4 * WORDS);

    /* RoPE's gain of 2 on both Q and K is undone by a quarter on Q. */
    file = base;
    add_real(&file, "llama.rope.scaling.attn_factor", 2);
    assert_memory_not_equal(logits_of(&file), plain, 4 * WORDS * sizeof(float));
    add_tensor(&file, "blk.0.attn_q.scale", VECTOR(1), (float[]){0.25f});
    assert_same_bits(logits_of(&file), plain, 4 * WORDS);

    file = base;
    add_number(&file, "llama.novel", 1);
    save(&file, "m.gguf");
    assert_holds(run(GENERATE "m.gguf --ids 1 --steps 1 --print-ids").err,
                 "llama.novel is not applied");
}

/* One head, whose size is no whole number of vector steps, over more than one span of positions. */
enum { HEAD = 40, POSITIONS = 150 };

static void normalise(const double *x, double *y) {
    double squares = 0;
    for (size_t i = 0; i < HEAD; i++) squares += x[i] * x[i];
    for (size_t i = 0; i < HEAD; i++) y[i] = x[i] / sqrt(squares / HEAD + 1e-5);
}

/* Each matrix of attention and the head are the identity, nothing rotates, and the FFN gives 0. */
static const float *save_attention_model(void) {
    static const char *const identities[] = {"blk.0.attn_q.weight",   "blk.0.attn_k.weight",
                                             "blk.0.attn_v.weight",   "blk.0.attn_output.weight",
                                             "blk.0.ffn_gate.weight", "blk.0.ffn_up.weight",
                                             "output.weight"};
    static const char *const norms[] = {"blk.0.attn_norm.weight", "blk.0.ffn_norm.weight",
                                        "output_norm.weight"};
    fixture file = new_fixture("llama");
    add_number(&file, "llama.embedding_length", HEAD);
    add_number(&file, "llama.feed_forward_length", HEAD);
    add_number(&file, "llama.attention.head_count", 1);
    add_number(&file, "llama.rope.dimension_count", 1);
    add_number(&file, "llama.block_count", 1);
    add_number(&file, "llama.context_length", POSITIONS);
    float ones[HEAD], identity[HEAD * HEAD] = {0}, zeros[HEAD * HEAD] = {0};
    for (size_t i = 0; i < HEAD; i++) ones[i] = identity[i * HEAD + i] = 1;
    for (size_t i = 0; i < COUNT(identities); i++)
        add_tensor(&file, identities[i], MATRIX(HEAD, HEAD), identity);
    for (size_t i = 0; i < COUNT(norms); i++) add_tensor(&file, norms[i], VECTOR(HEAD), ones);
    add_tensor(&file, "blk.0.ffn_down.weight", MATRIX(HEAD, HEAD), zeros);
    const float *embedding = add_random(&file, "token_embd.weight", MATRIX(HEAD, HEAD));
    save(&file, "m.gguf");
    return embedding;
}

/* The last id is new, so the highest score comes in the last span. */
TEST(attention_is_a_softmax_over_the_earlier_positions) {
    const float *embedding = save_attention_model();
    double x[HEAD], seen[POSITIONS][HEAD], mean[HEAD] = {0}, total = 0;
    char ids[3 * POSITIONS + 1];
    for (size_t t = 0; t < POSITIONS; t++) {
        const size_t id = t + 1 < POSITIONS ? t % (HEAD - 1) : HEAD - 1;
        snprintf(ids + 3 * t, 4, "%2zu,", id);
        for (size_t i = 0; i < HEAD; i++) x[i] = embedding[id * HEAD + i];
        normalise(x, seen[t]);
    }
    for (size_t t = 0; t < POSITIONS; t++) {
        double score = 0;
        for (size_t i = 0; i < HEAD; i++) score += seen[POSITIONS - 1][i] * seen[t][i] / sqrt(HEAD);
        total += exp(score);
        for (size_t i = 0; i < HEAD; i++) mean[i] += exp(score) * seen[t][i];
    }
    for (size_t i = 0; i < HEAD; i++) x[i] += mean[i] / total;
    normalise(x, x);
    run(GENERATE "m.gguf --ids '%s' --steps 1 --print-ids --logits a", ids);
    const float *last = read_floats("a", POSITIONS * HEAD) + (POSITIONS - 1) * HEAD;
    /* A rounding for each term of the longest sums, on values of about 1. */
    for (size_t i = 0; i < HEAD; i++) assert_near(last[i], x[i], (POSITIONS + HEAD) * 0x1p-23);
}

TEST(stops_where_llama_cpp_stops) {
    static const struct {
        const char *pieces[6], *key, *ids;
    } cases[] = {
        {{"a", "b", "c", "d", "e", "f"}, "tokenizer.ggml.eom_token_id", "1 2 3\n"},
        {{"a", "b", "<|im_end|>", "d", "e", "f"}, "unread", "1 2\n"},
        {{"a", "<|end|>", "c", "d", "<|return|>", "<|call|>"}, "unread", "1 2 3 4\n"},
        {{"a", "<|file_sep|>", "c", "d", "e", "f"}, "unread", "1\n"},
        {{"a", "<|file_sep|>", "c", "d", "e", "f"}, "tokenizer.ggml.fim_sep_token_id", "1 2 3\n"},
    };
    const fixture base = new_model(SWIGLU_F16, true);
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture file = base;
        add_texts(&file, "tokenizer.ggml.tokens", 6, cases[i].pieces);
        add_number(&file, cases[i].key, 3);
        save(&file, "m.gguf");
        assert_string_equal(run(GENERATE "m.gguf --ids 0 --print-ids").out, cases[i].ids);
    }
    fixture file = base;
    add_numbers(&file, "tokenizer.ggml.suppress_tokens", 1, (int32_t[]){1});
    save(&file, "m.gguf");
    assert_string_not_equal(run(GENERATE "m.gguf --ids 0 --steps 1 --print-ids").out, "1\n");
}

TEST(bad_arguments_name_their_fault) {
    const fixture file = new_model(SWIGLU_F32, false);
    save(&file, "m.gguf");
#define MODEL GENERATE "m.gguf --print-ids --logits logits.f32 "
    assert_fails("name a GGUF file", GENERATE "--ids 1");
    assert_fails("--ids", MODEL);
    assert_fails("--ids|\"one\"", MODEL "--ids 1,one");
    assert_fails("--ids|\"-1\"", MODEL "--ids=-1");
    assert_fails("id 32|vocabulary of 32", MODEL "--ids 1,32");
    assert_fails("--steps|\"0\"", MODEL "--ids 1 --steps 0");
    assert_fails("600 steps|context of 600", MODEL "--ids 1,2 --steps 600");
    assert_fails("unexpected argument \"291\"", MODEL "--ids 1 291");
    assert_fails("--temperature|--help", MODEL "--ids 1 --temperature 1");
    assert_fails("overwrite the model", MODEL "--ids 1 --logits m.gguf");
    assert_fails("tokenizer.ggml.tokens", GENERATE "m.gguf --ids 1");
    assert_holds(run(GENERATE "--help").out, "--print-ids|llama-tokenize");
}

static void assert_model_fails(const char *phrases, const fixture *file) {
    save(file, "m.gguf");
    assert_fails(phrases, MODEL "--ids 1");
}

TEST(bad_models_name_their_fault) {
    fixture file = new_fixture("gemma3");
    assert_model_fails("\"gemma3\"|\"llama\"", &file);
    file = new_fixture("llama");
    assert_model_fails("llama.embedding_length is missing", &file);
    add_sizes(&file);
    assert_model_fails("token_embd.weight is missing", &file);
    add_random(&file, "token_embd.weight", MATRIX(WORDS, D + 1));
    assert_model_fails("[32, 33], not [32, 32]", &file);
    add_text(&file, "llama.rope.scaling.type", "yarn");
    assert_model_fails("yarn", &file);
    add_number(&file, "llama.expert_count", 8);
    assert_model_fails("mixture of experts", &file);

    file = new_model(SWIGLU_F32, false);
    add_tensor(&file, "blk.0.ffn_up.bias", VECTOR(H), guarded_floats(H));
    assert_model_fails("NaN", &file);
    add_random(&file, "blk.0.attn_q_norm.weight", VECTOR(D));
    assert_model_fails("blk.0.attn_q_norm.weight has no place", &file);
    add_number(&file, "prism.hadamard.version", 1);
    assert_model_fails("prism.hadamard.version", &file);
    add_number(&file, "llama.attention.causal", 0);
    assert_model_fails("llama.attention.causal", &file);
    write_text("pointer.gguf", "version https://git-lfs.github.com/spec/v1");
    assert_fails("Git LFS", GENERATE "pointer.gguf --ids 1");
    run("head -c 9000 m.gguf >cut.gguf");
    assert_fails("cut.gguf|truncated", GENERATE "cut.gguf --ids 1");
    save(&file, "m.safetensors");
    assert_fails("not a GGUF file", GENERATE "m.safetensors --ids 1");
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(
        CASE(prints_sentencepiece_text_and_stops_at_the_end), CASE(prints_byte_level_text),
        CASE(prefill_agrees_with_decoding_and_has_the_same_bits_on_any_threads),
        CASE(keys_and_scales_change_the_logits_as_in_llama_cpp),
        CASE(attention_is_a_softmax_over_the_earlier_positions), CASE(stops_where_llama_cpp_stops),
        CASE(bad_arguments_name_their_fault), CASE(bad_models_name_their_fault));
}
