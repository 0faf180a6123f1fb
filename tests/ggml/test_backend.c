/* Compares small models on the back end with ggml's own results. `run` says how it is loaded. */
#include <dirent.h>
#include <ggml-cpu.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

static ggml_backend_dev_t ours, cpu;

/* A back end logs what it ran when it is freed. */
static _Thread_local char last_report[200];

static void read_log(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (strncmp(text, "swiglu: ran ", 12) == 0)
        snprintf(last_report, sizeof last_report, "%s", text + 12);
    else if (level >= GGML_LOG_LEVEL_WARN)
        fputs(text, stderr);
}

#define PROCEDURE(type, device, name)                                                              \
    (__extension__(type)                                                                           \
         ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name))

typedef void (*pool_setter)(ggml_backend_t, ggml_threadpool_t);

typedef struct context {
    ggml_backend_t backends[2];
} context;

static context open_context(void) {
    return (context){{ggml_backend_dev_init(ours, NULL), ggml_backend_dev_init(cpu, NULL)}};
}

static void close_context(context *c) {
    for (int i = 0; i < 2; i++) ggml_backend_free(c->backends[i]);
}

/* The calls before the graph are llama.cpp's, in its order. */
static float *decode(context *c, const model *m, int tokens, int threads, ggml_threadpool_t pool) {
    PROCEDURE(pool_setter, cpu, "ggml_backend_cpu_set_threadpool")(c->backends[1], pool);
    for (int i = 0; i < 2; i++) {
        const ggml_backend_set_n_threads_t set_threads =
            PROCEDURE(ggml_backend_set_n_threads_t, i ? cpu : ours, "ggml_backend_set_n_threads");
        set_threads(c->backends[i], threads);
    }
    return run_model(m, c->backends, 2, tokens);
}

static float *run_on_ours(const model *m, int tokens, int threads) {
    context c = open_context();
    float *logits = decode(&c, m, tokens, threads, NULL);
    close_context(&c);
    return logits;
}

static float *run_on_ggml(const design *d, loading how, int tokens) {
    model m = load_model(d, cpu, how);
    ggml_backend_t backend = ggml_backend_dev_init(cpu, NULL);
    ggml_backend_cpu_set_n_threads(backend, 1);
    float *logits = run_model(&m, &backend, 1, tokens);
    ggml_backend_free(backend);
    free_model(&m);
    return logits;
}

static double relative_error(const float *values, const float *truth, int count) {
    double error = 0, size = 0;
    for (int i = 0; i < count; i++) {
        error += pow((double)values[i] - truth[i], 2);
        size += pow(truth[i], 2);
    }
    return sqrt(error / size);
}

typedef struct model_case {
    design design;
    int products, groups, ffns, mixtures; /* what the back end must say that it ran */
} model_case;

/* The truth is ggml's result on the same weights as f32. Exact activations differ from it by a few
 * sums of 512 terms, each off by about sqrt(512) / 2^24, or by ggml's f16 table for the tanh GELU.
 * Rounded ones must be as near to it as ggml's own are, but for chance. */
static void check_model(const model_case *c, int tokens, bool exact) {
    const design *d = &c->design;
    const int count = tokens * d->vocabulary;
    float *truth = run_on_ggml(d, WIDENED, tokens), *theirs = run_on_ggml(d, COPIED, tokens);
    const double their_error = relative_error(theirs, truth, count);
    const double exact_error = d->glu == GGML_GLU_OP_GEGLU ? 0x1p-11 : 1e-5;
    char report[sizeof last_report];
    snprintf(report, sizeof report,
             "%d single products, %d groups of products, %d FFNs and %d mixtures\n", c->products,
             c->groups, c->ffns, c->mixtures);
    for (loading how = COPIED; how <= MAPPED; how++) {
        model m = load_model(d, ours, how);
        float *logits = run_on_ours(&m, tokens, 2);
        const double error = relative_error(logits, truth, count);
        printf("%-18s %2d tokens, %s: off by %.1e, ggml by %.1e; %s", d->name, tokens,
               how == MAPPED ? "mapped" : "copied", error, their_error, last_report);
        CHECK(error <= (exact ? exact_error : 1.5 * their_error + exact_error));
        CHECK(exact || d->type == GGML_TYPE_F16 || error > exact_error);
        CHECK(strcmp(last_report, report) == 0);
        free(logits);
        free_model(&m);
    }
    free(truth);
    free(theirs);
}

#define DESIGN(text, first, second, op, ...)                                                       \
    {                                                                                              \
        .name = (text), .type = GGML_TYPE_##first, .down_type = GGML_TYPE_##second,                \
        .glu = GGML_GLU_OP_##op, .vocabulary = __VA_ARGS__                                         \
    }

/* O and the logits are single products, and so is a router. Q, K and V are a group. */
static const model_case cases[] = {
    {DESIGN("dense", Q4_K, Q6_K, SWIGLU, 100), 2, 1, 1, 0},
    {DESIGN("experts", Q4_K, Q6_K, SWIGLU, 100, .experts = 8, .used = 3), 3, 1, 0, 1},
    {DESIGN("one expert", Q2_K, Q3_K, SWIGLU, 100, .experts = 4, .used = 1), 3, 1, 0, 1},
    {DESIGN("compressed experts", BF16, BF16, SWIGLU, 100, .experts = 8, .used = 3), 3, 1, 0, 1},
    {DESIGN("tanh GELU", Q8_0, Q8_0, GEGLU, 100), 2, 1, 1, 0},
    {DESIGN("erf GELU", BF16, BF16, GEGLU_ERF, 100), 2, 1, 1, 0},
    {DESIGN("ReLU", F16, F16, REGLU, 100), 2, 1, 1, 0},
    {DESIGN("gpt-oss's gate", MXFP4, Q8_0, SWIGLU_OAI, 100), 2, 1, 1, 0},
    {DESIGN("clamped gate", IQ4_XS, Q5_K, SWIGLU_CLAMP, 100), 2, 1, 1, 0},
    {DESIGN("a gate we lack", Q4_0, Q4_1, GEGLU_QUICK, 100), 3, 2, 0, 0},
    {DESIGN("hidden is wanted", Q4_0, Q8_0, SWIGLU, 100, .shows_hidden = true), 3, 2, 0, 0},
    {DESIGN("LoRA", Q4_0, Q8_0, SWIGLU, 100, .lora = true), 4, 2, 0, 0},
    {DESIGN("experts' LoRA", Q4_0, Q8_0, SWIGLU, 100, .experts = 4, .used = 2, .lora = true), 8, 1,
     0, 0},
    {DESIGN("views", Q5_0, Q8_0, SWIGLU, 100, .views = true), 3, 1, 1, 0}};

static const model_case tall_case = {DESIGN("tall vocabulary", Q8_0, Q8_0, SWIGLU, 33000), 2, 1, 1,
                                     0};

static void check_unknown_type_is_left(void) {
    struct ggml_context *c = ggml_init((struct ggml_init_params){1 << 16, NULL, true});
    struct ggml_tensor *x = ggml_new_tensor_2d(c, GGML_TYPE_F32, 256, 4);
    struct ggml_tensor *known = ggml_new_tensor_2d(c, GGML_TYPE_Q8_0, 256, 32);
    struct ggml_tensor *unknown = ggml_new_tensor_2d(c, GGML_TYPE_Q8_K, 256, 32);
    CHECK(ggml_backend_dev_supports_op(ours, ggml_mul_mat(c, known, x)));
    CHECK(!ggml_backend_dev_supports_op(ours, ggml_mul_mat(c, unknown, x)));
    ggml_free(c);
}

static bool middle_is_resident(const struct ggml_tensor *t) {
    char *middle = (char *)t->data + ggml_nbytes(t) / 2;
    unsigned char state;
    CHECK(mincore(middle - (uintptr_t)middle % sysconf(_SC_PAGESIZE), 1, &state) == 0);
    return state & 1;
}

typedef struct process_size {
    long mapped, resident;
} process_size;

static process_size size_in_bytes(void) {
    char text[100], *rest;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    const long page = sysconf(_SC_PAGESIZE), mapped = strtol(text, &rest, 10);
    return (process_size){mapped * page, strtol(rest, NULL, 10) * page};
}

/* Packed weights lie in slabs of 128 MB, far more than malloc's own ups and downs. */
static void check_memory(void) {
    const long before = size_in_bytes().mapped;
    model m = load_model(&cases[0].design, ours, COPIED);
    CHECK(middle_is_resident(m.tensors[GATE]));
    free(run_on_ours(&m, 1, 1));
    CHECK(!middle_is_resident(m.tensors[GATE]) && middle_is_resident(m.tensors[EMBEDDINGS]));
    const long slack = 32 << 20;
    CHECK(size_in_bytes().mapped > before + slack);
    free_model(&m);
    CHECK(size_in_bytes().mapped < before + slack);
}

/* Each matrix is far smaller than a huge page. Compression takes 24% off the 96 MB of them all. */
static void check_compression_frees_memory(void) {
    const design d = DESIGN("many experts", BF16, BF16, SWIGLU, 100, .experts = 128, .used = 2);
    model m = load_model(&d, ours, COPIED);
    const long before = size_in_bytes().resident;
    free(run_on_ours(&m, 1, 1));
    CHECK(size_in_bytes().resident < before - (12 << 20));
    free_model(&m);
}

static void check_rewritten_weights(void) {
    const design *d = &cases[0].design;
    model m = load_model(d, ours, COPIED), source = load_model(d, cpu, COPIED);
    struct ggml_tensor *gate = m.tensors[GATE];
    float *before = run_on_ours(&m, 1, 1);
    ggml_backend_tensor_set(gate, source.tensors[UP]->data, 0, ggml_nbytes(gate));
    float *changed = run_on_ours(&m, 1, 1);
    ggml_backend_tensor_set(gate, source.tensors[GATE]->data, 0, ggml_nbytes(gate));
    float *restored = run_on_ours(&m, 1, 1);
    CHECK(relative_error(changed, before, d->vocabulary) > 0.1);
    CHECK(relative_error(restored, before, d->vocabulary) == 0);
    free(before), free(changed), free(restored);
    free_model(&m), free_model(&source);
}

static int thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

/* It must run first, while the process has one thread. */
static void check_threads_are_shared(void) {
    model m = load_model(&cases[0].design, ours, MAPPED);
    context c = open_context();
    for (int threads = 1; threads <= 3; threads++) {
        free(decode(&c, &m, 4, threads, NULL));
        /* A thread that has been joined may stay in the list for a moment. */
        for (int tries = 0; thread_count() != threads && tries < 1000; tries++) usleep(1000);
        CHECK(thread_count() == threads);
    }
    close_context(&c);

    struct ggml_threadpool_params params = ggml_threadpool_params_default(3);
    ggml_threadpool_t pool = ggml_threadpool_new(&params);
    c = open_context();
    free(decode(&c, &m, 4, 3, pool));
    CHECK(thread_count() == 3);
    close_context(&c);
    ggml_threadpool_free(pool);
    free_model(&m);
}

enum { RACING_TOKENS = 5 };
static void *race(void *m) { return run_on_ours(m, RACING_TOKENS, 1); }

/* The contexts also race to pack the weights. */
static void check_contexts_at_once(void) {
    enum { CONTEXTS = 4 };
    model m = load_model(&cases[1].design, ours, COPIED);
    pthread_t threads[CONTEXTS];
    void *results[CONTEXTS];
    for (int i = 0; i < CONTEXTS; i++) CHECK(pthread_create(&threads[i], NULL, race, &m) == 0);
    for (int i = 0; i < CONTEXTS; i++) CHECK(pthread_join(threads[i], &results[i]) == 0);
    float *alone = race(&m);
    for (int i = 0; i < CONTEXTS; i++) {
        CHECK(relative_error(results[i], alone, RACING_TOKENS * m.design.vocabulary) == 0);
        free(results[i]);
    }
    free(alone);
    free_model(&m);
}

int main(void) {
    ggml_log_set(read_log, NULL);
    if (getenv("GGML_BACKEND_PATH")) ggml_backend_load_all();
    CHECK(ggml_backend_reg_count() > 0);
    cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ours = ggml_backend_dev_by_name("SWIGLU");
    if (!ours) return puts("There is no SWIGLU device"), 3;

    check_threads_are_shared();
    check_memory();
    check_compression_frees_memory();
    check_unknown_type_is_left();
    check_rewritten_weights();
    check_contexts_at_once();
    const bool exact = getenv("SWIGLU_GGML_EXACT") != NULL;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        check_model(&cases[i], 1, exact);
        check_model(&cases[i], 19, exact);
    }
    check_model(&tall_case, 2, exact);
    return 0;
}
