/* Compares small models with ggml's own results for them. It computes those first, and then loads
 * the module, which its argument names. */
#include <ggml-alloc.h>
#include <math.h>
#include <pthread.h>

#include "model.h"

typedef struct model_case {
    int terms, ffns, mixtures; /* what the module must say that it ran, beside Q, K and V */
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
    {3, 1, 0, DESIGN("heads", Q8_0, Q8_0, SWIGLU, SEPARATE, .heads = true)},
    {2, 1, 0, DESIGN("views", Q4_0, Q8_0, SWIGLU, SEPARATE, .views = true)},
    {2, 1, 0, DESIGN("tall vocabulary", Q8_0, Q8_0, SWIGLU, SEPARATE, .vocabulary = 33000)},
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
    {7, 0, 0,
     DESIGN("experts' LoRA", Q4_0, Q8_0, SWIGLU, MERGED, .experts = 2, .used = 1, .lora = true,
            .biases = true, .hidden = 1056)}};

/* Without OpenMP, ggml's threads spin, and more of them than CPUs make it crawl. */
#ifdef GGML_1
enum { THREADS = 2 };
#else
enum { THREADS = 3 };
#endif

/* The long batch is past the point where experts without a sum run one by one. */
static const int batches[] = {1, 35};
enum { CASES = sizeof cases / sizeof *cases, BATCHES = sizeof batches / sizeof *batches };

typedef struct expected {
    float *truth; /* ggml's result on the same weights as f32 */
    double their_error;
} expected;

static int tokens_for(const design *d, int batch) {
    return d->vocabulary ? 1 + batch : batches[batch];
}
static int logit_count(const model *m, int tokens) {
    return tokens * (int)m->tensors[OUTPUT]->ne[1];
}

static void ask_ggml(const design *d, expected *answers) {
    model wide = load_model(d, WIDENED), m = load_model(d, COPIED);
    for (int i = 0; i < BATCHES; i++) {
        const int tokens = tokens_for(d, i);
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
        const int tokens = tokens_for(d, i);
        float *logits = run_on_cpu(&m, tokens, THREADS);
        const double error = relative_error(logits, answers[i].truth, logit_count(&m, tokens));
        const report r = last_report;
        printf("%-18s %2d tokens, %s: off by %.1e, ggml by %.1e; %d %d %d %d\n", d->name, tokens,
               how == MAPPED ? "mapped" : "copied", error, answers[i].their_error, r.products,
               r.groups, r.ffns, r.mixtures);
        const double chance = tokens < 10 ? 2 : 1.25;
        CHECK(error <= (exact ? exact_error : chance * answers[i].their_error + exact_error));
        CHECK(exact || d->type == GGML_TYPE_F32 || error > exact_error);
        CHECK(r.ffns == c->ffns && r.mixtures == c->mixtures && r.groups >= 1);
        const int for_qkv = r.products + r.groups - c->terms;
        CHECK(!exact || for_qkv == 1 || for_qkv == 2);
        free(logits);
    }
    free_model(&m);
}

/* A copy holds its bias, and must not serve a graph that has none. */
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

static bool takes_product(enum ggml_type type, int rows, int tokens) {
    ggml_backend_t backend = ggml_backend_dev_init(cpu_device(), NULL);
    PROCEDURE(ggml_backend_set_n_threads_t, cpu_device(), "ggml_backend_set_n_threads")(backend, 1);
    struct ggml_context *c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph,
                              ggml_mul_mat(c, ggml_new_tensor_2d(c, type, 256, rows),
                                           ggml_new_tensor_2d(c, GGML_TYPE_F32, 256, tokens)));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, backend);
    ggml_backend_buffer_clear(buffer, 0);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_buffer_free(buffer);
    last_report = (report){0};
    ggml_backend_free(backend);
    ggml_free(c);
    return last_report.products == 1;
}

static void check_what_stays_with_ggml(bool exact) {
    CHECK(takes_product(GGML_TYPE_Q8_0, 64, 32) && takes_product(GGML_TYPE_Q8_0, 2048, 1));
    CHECK(takes_product(GGML_TYPE_Q8_0, 16, 128) == exact); /* narrow */
    CHECK(takes_product(GGML_TYPE_Q8_0, 256, 1) == exact);  /* short */
    CHECK(takes_product(GGML_TYPE_F32, 512, 8) == exact && takes_product(GGML_TYPE_F32, 512, 16));
}

/* The device of that name takes weights from any buffer. The product is of ones, so each result is
 * its depth, or 0 for a slot without an expert. Another choice is an error. */
static void check_named_device(void) {
    ggml_backend_dev_t device = ggml_backend_dev_by_name("SWIGLU");
    CHECK(device && cpu_device() != device);
    ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
    CHECK(strcmp(ggml_backend_name(backend), "SWIGLU") == 0);
    PROCEDURE(ggml_backend_set_n_threads_t, device, "ggml_backend_set_n_threads")(backend, 2);
    struct ggml_context *c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *w = ggml_new_tensor_3d(c, GGML_TYPE_F32, 32, 64, 2);
    struct ggml_tensor *x = ggml_new_tensor_3d(c, GGML_TYPE_F32, 32, 1, 1);
    struct ggml_tensor *chosen = ggml_new_tensor_2d(c, GGML_TYPE_I32, 2, 1);
    struct ggml_tensor *y = ggml_mul_mat_id(c, w, x, chosen);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, backend);
    float *results = y->data;
    int32_t *choices = chosen->data;
    for (int i = 0; i < 32 * 64 * 2; i++)
        ((float *)w->data)[i] = ((float *)x->data)[i % 32] = results[i % 128] = 1;
    choices[0] = 1;
    choices[1] = -1;
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    CHECK(results[0] == 32 && results[63] == 32 && results[64] == 0 && results[127] == 0);
    choices[1] = 2;
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_FAILED);
    CHECK(ggml_graph_node(graph, 0) == y);
    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    CHECK(last_report.products == 2);
    ggml_free(c);
}

/* Experts whose sum is in another graph, as beside a GPU. Gives the outputs, to be freed. Unless x
 * is kept, ggml puts them over it. */
static float *run_bare_experts(struct ggml_tensor *const w[3], int tokens, bool keeps_x) {
    enum { USED = 2 };
    struct ggml_context *c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *in = ggml_new_tensor_3d(c, GGML_TYPE_F32, w[0]->ne[0], 1, tokens);
    struct ggml_tensor *chosen = ggml_new_tensor_2d(c, GGML_TYPE_I32, USED, tokens);
    struct ggml_tensor *x = ggml_cont(c, in), *gate = ggml_mul_mat_id(c, w[0], x, chosen);
    struct ggml_tensor *hidden = ggml_swiglu_split(c, gate, ggml_mul_mat_id(c, w[1], x, chosen));
    struct ggml_tensor *y = ggml_mul_mat_id(c, w[2], hidden, chosen);
    ggml_set_input(in);
    ggml_set_input(chosen);
    ggml_set_output(y);
    if (keeps_x) ggml_set_output(x);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_gallocr_t memory = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    CHECK(ggml_gallocr_alloc_graph(memory, graph));
    const char *start = y->data, *input = x->data;
    CHECK(keeps_x != (input < start + ggml_nbytes(y) && start < input + ggml_nbytes(x)));

    float *values = random_weights(in, GGML_TYPE_F32, 1), *result = malloc(ggml_nbytes(y));
    ggml_backend_tensor_set(in, values, 0, ggml_nbytes(in));
    for (int i = 0; i < USED * tokens; i++) ((int32_t *)chosen->data)[i] = i % (int)w[0]->ne[2];
    ggml_backend_t backend = ggml_backend_dev_init(cpu_device(), NULL);
    CHECK(result && ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(y, result, 0, ggml_nbytes(y));
    ggml_backend_free(backend);
    ggml_gallocr_free(memory);
    ggml_free(c);
    free(values);
    CHECK(last_report.mixtures == 1);
    return result;
}

static void check_experts_over_their_input(void) {
    enum { D = 128, H = 256, COUNT = 3 };
    struct ggml_context *c = ggml_init((struct ggml_init_params){1 << 16, NULL, true});
    struct ggml_tensor *w[3];
    for (int i = 0; i < 3; i++)
        w[i] = ggml_new_tensor_3d(c, GGML_TYPE_Q8_0, i < 2 ? D : H, i < 2 ? H : D, COUNT);
    ggml_backend_buffer_t buffer =
        ggml_backend_alloc_ctx_tensors_from_buft(c, ggml_backend_cpu_buffer_type());
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (int i = 0; i < 3; i++) {
        void *values = random_weights(w[i], GGML_TYPE_Q8_0, i);
        ggml_backend_tensor_set(w[i], values, 0, ggml_nbytes(w[i]));
        free(values);
    }
    for (int tokens = 1; tokens < 100; tokens *= 3) {
        float *apart = run_bare_experts(w, tokens, true),
              *over = run_bare_experts(w, tokens, false);
        CHECK(relative_error(over, apart, 2 * D * tokens) == 0);
        free(apart);
        free(over);
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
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
    check_experts_over_their_input();
    check_bias_may_go();
    check_weights_are_kept();
    check_contexts_at_once();
    check_what_stays_with_ggml(exact);
    check_named_device();
    return 0;
}
