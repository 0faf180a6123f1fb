/* A real llama.cpp, built with OpenMP, on small random models. It runs them first without the
 * module, and then with the one that its first argument names. The second is a folder for the
 * models. */
#include <dlfcn.h>
#include <gguf.h>
#include <llama.h>

#include "common.h"

enum { WIDTH = 256, HIDDEN = 2048, LAYERS = 2, VOCABULARY = 128, EXPERTS = 2, PROMPT = 40 };

typedef struct architecture {
    const char *name;
    bool merged, experts, biases;
} architecture;

static const architecture architectures[] = {{"llama", false, false, false},
                                             {"phi3", .merged = true},
                                             {"llama", .experts = true},
                                             {"gpt-oss", .experts = true, .biases = true}};
enum { MODELS = sizeof architectures / sizeof *architectures };

/* ---- OpenMP's regions and barriers, as thread 0 meets them ---- */

static int regions, barriers;
#define NEXT(function) (__extension__(__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags) {
    regions++;
    NEXT(GOMP_parallel)(body, data, threads, flags);
}

int omp_get_thread_num(void);
void GOMP_barrier(void);
void GOMP_barrier(void) {
    if (NEXT(omp_get_thread_num)() == 0) barriers++;
    NEXT(GOMP_barrier)();
}

/* ---- Writing a model ---- */

typedef struct writer {
    struct gguf_context *file;
    struct ggml_context *tensors;
    const char *architecture;
    bool widened;
    int layer; /* -1 outside the layers */
} writer;

static const char *key(const writer *w, const char *name) {
    static char text[100];
    snprintf(text, sizeof text, "%s.%s", w->architecture, name);
    return text;
}

/* A matrix that is not a router or a bias is Q8_0, which the widened file holds as f32. */
static void add(writer *w, const char *name, int columns, int rows, int count) {
    const bool is_float = rows <= EXPERTS;
    struct ggml_tensor *t = ggml_new_tensor_3d(
        w->tensors, is_float || w->widened ? GGML_TYPE_F32 : GGML_TYPE_Q8_0, columns, rows, count);
    if (w->layer < 0)
        ggml_set_name(t, name);
    else
        ggml_format_name(t, "blk.%d.%s", w->layer, name);
    void *values = random_weights(t, is_float ? GGML_TYPE_F32 : GGML_TYPE_Q8_0,
                                  7919 * (uint32_t)gguf_get_n_tensors(w->file));
    memcpy(t->data, values, ggml_nbytes(t));
    free(values);
    for (int i = 0; strstr(name, "norm") && i < columns; i++) ((float *)t->data)[i] += 1;
    gguf_add_tensor(w->file, t);
}

static void add_layer(writer *w, const architecture *a) {
    static const char *const squares[] = {"attn_q.weight", "attn_k.weight", "attn_v.weight",
                                          "attn_output.weight"};
    for (int i = 0; i < 4; i++) add(w, squares[i], WIDTH, WIDTH, 1);
    add(w, "attn_norm.weight", WIDTH, 1, 1);
    add(w, a->biases ? "post_attention_norm.weight" : "ffn_norm.weight", WIDTH, 1, 1);
    if (a->experts) {
        add(w, "ffn_gate_inp.weight", WIDTH, EXPERTS, 1);
        add(w, "ffn_gate_exps.weight", WIDTH, HIDDEN, EXPERTS);
        add(w, "ffn_up_exps.weight", WIDTH, HIDDEN, EXPERTS);
        add(w, "ffn_down_exps.weight", HIDDEN, WIDTH, EXPERTS);
    } else {
        if (!a->merged) add(w, "ffn_gate.weight", WIDTH, HIDDEN, 1);
        add(w, "ffn_up.weight", WIDTH, HIDDEN << a->merged, 1);
        add(w, "ffn_down.weight", HIDDEN, WIDTH, 1);
    }
    if (!a->biases) return;
    add(w, "attn_sinks.weight", 4, 1, 1);
    add(w, "attn_output.bias", WIDTH, 1, 1);
    add(w, "ffn_gate_inp.bias", EXPERTS, 1, 1);
    add(w, "ffn_gate_exps.bias", HIDDEN, EXPERTS, 1);
    add(w, "ffn_up_exps.bias", HIDDEN, EXPERTS, 1);
    add(w, "ffn_down_exps.bias", WIDTH, EXPERTS, 1);
}

/* Every token uses every expert, so that rounding cannot change a choice. */
static void write_model(const char *path, const architecture *a, bool widened) {
    writer w = {gguf_init_empty(), ggml_init((struct ggml_init_params){64 << 20, NULL, false}),
                a->name, widened, -1};
    gguf_set_val_str(w.file, "general.architecture", a->name);
    gguf_set_val_str(w.file, "tokenizer.ggml.model", "none");
    gguf_set_val_u32(w.file, key(&w, "vocab_size"), VOCABULARY);
    gguf_set_val_u32(w.file, key(&w, "block_count"), LAYERS);
    gguf_set_val_u32(w.file, key(&w, "context_length"), 256);
    gguf_set_val_u32(w.file, key(&w, "embedding_length"), WIDTH);
    gguf_set_val_u32(w.file, key(&w, "feed_forward_length"), HIDDEN);
    gguf_set_val_u32(w.file, key(&w, "attention.head_count"), 4);
    gguf_set_val_f32(w.file, key(&w, "attention.layer_norm_rms_epsilon"), 1e-5f);
    gguf_set_val_u32(w.file, key(&w, "expert_count"), a->experts * EXPERTS);
    gguf_set_val_u32(w.file, key(&w, "expert_used_count"), a->experts * EXPERTS);
    gguf_set_val_u32(w.file, key(&w, "expert_feed_forward_length"), HIDDEN);
    if (a->biases) gguf_set_val_u32(w.file, key(&w, "attention.sliding_window"), 128);
    add(&w, "token_embd.weight", WIDTH, VOCABULARY, 1);
    add(&w, "output.weight", WIDTH, VOCABULARY, 1);
    add(&w, "output_norm.weight", WIDTH, 1, 1);
    for (w.layer = 0; w.layer < LAYERS; w.layer++) add_layer(&w, a);
    CHECK(gguf_write_to_file(w.file, path, false));
    gguf_free(w.file);
    ggml_free(w.tensors);
}

/* ---- Running it: as a prompt, which is long enough for BLAS, or token by token ---- */

enum { LOGITS = PROMPT * VOCABULARY };
typedef struct outcome {
    float logits[LOGITS];
    int regions, barriers;
    report ran;
} outcome;

static void run(const char *path, const architecture *a, bool widened, int at_once, outcome *o) {
    write_model(path, a, widened);
    struct llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = 256;
    settings.n_threads = settings.n_threads_batch = 2;
    struct llama_context *context = model ? llama_init_from_model(model, settings) : NULL;
    CHECK(context);
    llama_token ids[PROMPT];
    int8_t wanted[PROMPT];
    for (int i = 0; i < PROMPT; i++) {
        ids[i] = (37 * i + 5) % VOCABULARY;
        wanted[i] = 1;
    }
    regions = barriers = 0;
    for (int first = 0; first < PROMPT; first += at_once) {
        const llama_batch batch = {at_once, ids + first, .logits = wanted};
        CHECK(llama_decode(context, batch) == 0);
        memcpy(o->logits + first * VOCABULARY, llama_get_logits(context),
               at_once * VOCABULARY * sizeof(float));
    }
    o->regions = regions;
    o->barriers = barriers;
    last_report = (report){0};
    llama_free(context);
    o->ran = last_report;
    llama_model_free(model);
}

/* The truth is llama.cpp's result on the same weights as f32. Ours must be as near to it as
 * llama.cpp's own on the quantised file, but for chance. Each of our rounds counts as a barrier. */
int main(int argc, char **argv) {
    static outcome truths[MODELS], theirs[MODELS], tokens, prompt;
    CHECK(argc == 3);
    char path[1000];
    snprintf(path, sizeof path, "%s/model.gguf", argv[2]);
    llama_log_set(read_log, NULL);
    llama_backend_init();
    CHECK(ggml_backend_dev_by_name("BLAS"));
    for (int i = 0; i < MODELS; i++) {
        run(path, &architectures[i], true, PROMPT, &truths[i]);
        run(path, &architectures[i], false, 1, &theirs[i]);
    }
    CHECK(ggml_backend_load(argv[1]));
    for (int i = 0; i < MODELS; i++) {
        const architecture *a = &architectures[i];
        run(path, a, false, 1, &tokens);
        run(path, a, false, PROMPT, &prompt);
        const float *truth = truths[i].logits;
        const double error = relative_error(tokens.logits, truth, LOGITS);
        const double their_error = relative_error(theirs[i].logits, truth, LOGITS);
        printf("%-7s off by %.1e, ggml by %.1e; %d barriers and %d rounds, ggml %d barriers\n",
               a->name, error, their_error, tokens.barriers, tokens.ran.rounds, theirs[i].barriers);
        CHECK(error < 1.25 * their_error);
        CHECK(relative_error(prompt.logits, truth, LOGITS) < 1.25 * their_error);
        CHECK((a->experts ? prompt.ran.experts : prompt.ran.ffns) == LAYERS);
        CHECK((a->experts ? tokens.ran.experts : tokens.ran.ffns) == LAYERS * PROMPT);
        CHECK(prompt.ran.attentions == LAYERS && tokens.ran.attentions == LAYERS * PROMPT);
        CHECK(tokens.regions == PROMPT && theirs[i].regions == PROMPT);
        CHECK(tokens.barriers + tokens.ran.rounds <= theirs[i].barriers);
    }
    return 0;
}
