/* Compares small models with ggml's own results for them. It computes those first, and then loads
 * the module, which its argument names. SWIGLU_GGML_PACK must be 1. */
#include <math.h>
#include <pthread.h>

#include "model.h"

typedef struct model_case {
    int terms, ffns, experts; /* what the module must say that it ran, beside Q, K and V */
    design design;
} model_case;

#define DESIGN(text, first, second, op, ...)                                                       \
    {                                                                                              \
        .name = (text), .type = GGML_TYPE_##first, .down_type = GGML_TYPE_##second,                \
        .glu = GGML_GLU_OP_##op, .form = __VA_ARGS__                                               \
    }
#define EXPERTS .experts = 5, .used = 3

/* O and the logits are single products, and so is a router. Gate and up may make one group. Only
 * exact activations make the module take them all. */
static const model_case cases[] = {
    {2, 1, 0, DESIGN("dense", Q4_K, Q8_0, SWIGLU, SEPARATE, .hidden = 512)},
    {3, 0, 1, DESIGN("experts", Q4_K, Q8_0, SWIGLU, SEPARATE, EXPERTS)},
    {3, 0, 1, DESIGN("one expert", Q4_0, Q4_0, SWIGLU, SEPARATE, .experts = 4, .used = 1)},
    {3, 0, 1, DESIGN("compressed experts", BF16, BF16, SWIGLU, SEPARATE, EXPERTS)},
    {2, 1, 0, DESIGN("tanh GELU", Q8_0, Q8_0, GEGLU, SEPARATE, .tied = true)},
    {2, 1, 0, DESIGN("erf GELU", BF16, BF16, GEGLU_ERF, SEPARATE)},
    {2, 1, 0, DESIGN("quick GELU", Q4_0, Q8_0, GEGLU_QUICK, SEPARATE)},
    {2, 1, 0, DESIGN("ReLU", F32, F32, REGLU, SEPARATE)},
    {2, 1, 0, DESIGN("Phi", Q4_0, Q8_0, SWIGLU, MERGED, .biases = true)},
    {2, 1, 0, DESIGN("up first", Q4_0, Q8_0, SWIGLU, MERGED_SWAPPED, .scales = true)},
    {2, 1, 0, DESIGN("whisper", Q8_0, Q8_0, GEGLU, PLAIN_GELU, .biases = true)},
    {3, 0, 1, DESIGN("Nemotron", Q4_0, Q8_0, SWIGLU, PLAIN_RELU_SQUARED, EXPERTS)},
    {3, 0, 1, DESIGN("Gemma 4", Q4_0, Q8_0, GEGLU, MERGED_VIEWS, EXPERTS, .scales = true)},
    {3, 0, 1, DESIGN("gpt-oss", Q4_0, Q8_0, SWIGLU_OAI, SEPARATE, EXPERTS, .biases = true)},
    {4, 1, 1, DESIGN("shared expert", Q4_0, Q8_0, SWIGLU, SEPARATE, EXPERTS, .shared = true)},
    {3, 0, 1,
     DESIGN("summed elsewhere", Q4_0, Q8_0, SWIGLU, SEPARATE, EXPERTS, .shows_experts = true,
            .scales = true, .biases = true)},
    {2, 1, 0, DESIGN("heads", Q8_0, Q8_0, SWIGLU, SEPARATE, .heads = true)},
    {2, 1, 0, DESIGN("views", Q4_0, Q8_0, SWIGLU, SEPARATE, .views = true)},
#ifdef GGML_1
    {2, 1, 0, DESIGN("clamped gate", Q4_0, Q8_0, SWIGLU_CLAMP, SEPARATE)},
#endif
#ifndef _WIN32 /* whose build has few types */
    {2, 1, 0, DESIGN("K types", Q2_K, Q6_K, SWIGLU, SEPARATE)},
    {2, 1, 0, DESIGN("other types", MXFP4, F16, SWIGLU, SEPARATE)},
#endif
    /* These must not fuse. */
    {4, 0, 0, DESIGN("hidden is shown", Q4_0, Q8_0, SWIGLU, MERGED, .shows_hidden = true)},
    {4, 0, 0, DESIGN("hidden is reused", Q4_0, Q8_0, SWIGLU, MERGED, .reuses_hidden = true)},
    {4, 0, 0,
     DESIGN("a scale of 0", Q4_0, Q8_0, SWIGLU, MERGED, .scales = true, .zero_scale = true)},
    {6, 0, 0, DESIGN("LoRA", Q4_0, Q8_0, SWIGLU, SEPARATE, .lora = true)},
    {3, 0, 4,
     DESIGN("experts' LoRA", Q4_0, Q8_0, SWIGLU, MERGED, .experts = 2, .used = 1, .lora = true,
            .biases = true, .hidden = 1056)}};

/* Without OpenMP, ggml's threads spin, and more of them than CPUs make it crawl. */
#ifdef GGML_1
enum { THREADS = 2 };
#else
enum { THREADS = 3 };
#endif

/* The module takes the long batch, and one token only if the weights are packed or exact. */
static const int batches[] = {1, 35};
enum { CASES = sizeof cases / sizeof *cases, BATCHES = sizeof batches / sizeof *batches };

typedef struct expected {
    float *truth; /* ggml's result on the same weights as f32 */
    double their_error;
} expected;

static int logit_count(const model *m, int tokens) {
    return tokens * (int)m->tensors[OUTPUT]->ne[1];
}

static void ask_ggml(const design *d, expected *answers) {
    model wide = load_model(d, WIDENED), m = load_model(d, COPIED);
    for (int i = 0; i < BATCHES; i++) {
        const int tokens = batches[i];
        float *truth = run_on_cpu(&wide, tokens, 1), *theirs = run_on_cpu(&m, tokens, 1);
        CHECK(last_report.products == 0);
        answers[i] = (expected){truth, relative_error(theirs, truth, logit_count(&m, tokens))};
        free(theirs);
    }
    free_model(&wide);
    free_model(&m);
}

/* Exact activations differ from the truth by a few sums of 512 terms, each off by about sqrt(512) /
 * 2^24, or by ggml's f16 tables for two GELUs. Rounded ones must be as near to it as ggml's own
 * are, but for chance. Q, K and V take one or two calls, by where ggml puts their results. */
static void check_model(const model_case *c, const expected *answers, loading how, bool exact) {
    const design *d = &c->design;
    const bool has_table = d->glu == GGML_GLU_OP_GEGLU || d->glu == GGML_GLU_OP_GEGLU_QUICK;
    const double exact_error = has_table ? 0x1p-11 : 1e-5;
    model m = load_model(d, how);
    for (int i = 0; i < BATCHES; i++) {
        const int tokens = batches[i];
        float *logits = run_on_cpu(&m, tokens, THREADS);
        const double error = relative_error(logits, answers[i].truth, logit_count(&m, tokens));
        const report r = last_report;
        printf("%-18s %2d tokens, %s: off by %.1e, ggml by %.1e; %d %d %d %d\n", d->name, tokens,
               how == MAPPED ? "mapped" : "copied", error, answers[i].their_error, r.products,
               r.groups, r.ffns, r.experts);
        const double chance = tokens < 10 ? 2 : 1.25;
        CHECK(error <= (exact ? exact_error : chance * answers[i].their_error + exact_error));
        CHECK(exact || d->type == GGML_TYPE_F32 || error > exact_error);
        const bool is_taken = exact || how == MAPPED || tokens > 1;
        CHECK(r.ffns == is_taken * c->ffns && r.heads == (is_taken && d->heads));
        CHECK((r.groups >= 1) == is_taken || d->views); /* which are never packed */
        CHECK(r.experts == is_taken * c->experts ||
              (d->lora && !exact)); /* whose matrices are narrow */
        const int for_qkv = r.products + r.groups - c->terms;
        CHECK(!exact || for_qkv == 1 || for_qkv == 2);
        free(logits);
    }
    free_model(&m);
}

/* A copy must also serve a graph that has no bias. */
static void check_bias_may_go(void) {
    design d = DESIGN("biases", Q8_0, Q8_0, SWIGLU, SEPARATE, .biases = true);
    model packed = load_model(&d, MAPPED), borrowed = load_model(&d, COPIED);
    float *biased = run_on_cpu(&packed, 1, 1);
    packed.design.biases = borrowed.design.biases = false;
    float *bare = run_on_cpu(&packed, 1, 1), *truth = run_on_cpu(&borrowed, 1, 1);
    CHECK(relative_error(bare, truth, 100) < relative_error(biased, truth, 100) / 4);
    free(biased);
    free(bare);
    free(truth);
    free_model(&packed);
    free_model(&borrowed);
}

static void check_weights_are_kept(void) {
    model m = load_model(&cases[0].design, COPIED), source = load_model(&cases[0].design, COPIED);
    struct ggml_tensor *gate = m.tensors[GATE];
    const size_t bytes = ggml_nbytes(gate);
    float *before = run_on_cpu(&m, 1, 1);
    CHECK(memcmp(gate->data, source.tensors[GATE]->data, bytes) == 0);
    memcpy(gate->data, source.tensors[UP]->data, bytes / 2);
    float *changed = run_on_cpu(&m, 1, 1);
    ggml_backend_tensor_set(gate, source.tensors[GATE]->data, 0, bytes / 2);
    float *restored = run_on_cpu(&m, 1, 1);
    CHECK(relative_error(changed, before, 100) > 0.1 && relative_error(restored, before, 100) == 0);
    free(before);
    free(changed);
    free(restored);
    free_model(&m);
    free_model(&source);
}

enum { RACING_TOKENS = 5 };
static void *race(void *m) { return run_on_cpu(m, RACING_TOKENS, THREADS - 1); }

/* The contexts also race to pack the weights. */
static void check_contexts_at_once(void) {
    enum { CONTEXTS = 3 };
    model m = load_model(&cases[1].design, MAPPED);
    pthread_t threads[CONTEXTS];
    void *results[CONTEXTS];
    for (int i = 0; i < CONTEXTS; i++) CHECK(pthread_create(&threads[i], NULL, race, &m) == 0);
    for (int i = 0; i < CONTEXTS; i++) CHECK(pthread_join(threads[i], &results[i]) == 0);
    float *alone = race(&m);
    for (int i = 0; i < CONTEXTS; i++) {
        CHECK(relative_error(results[i], alone, logit_count(&m, RACING_TOKENS)) == 0);
        free(results[i]);
    }
    free(alone);
    free_model(&m);
}

int main(int argc, char **argv) {
    static expected answers[CASES][BATCHES];
    CHECK(argc == 2);
    const bool exact = getenv("SWIGLU_GGML_EXACT") != NULL;
    load_backends();
    for (int i = 0; i < CASES; i++) ask_ggml(&cases[i].design, answers[i]);
    CHECK(ggml_backend_load(argv[1]));

    for (int i = 0; i < CASES; i++) {
        for (loading how = COPIED; how <= MAPPED; how++)
            check_model(&cases[i], answers[i], how, exact);
        for (int j = 0; j < BATCHES; j++) free(answers[i][j].truth);
    }
    check_bias_may_go();
    check_weights_are_kept();
    check_contexts_at_once();
    return 0;
}
