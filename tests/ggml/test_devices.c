/* Other devices beside the module: a GPU, BLAS and ggml's repacking buffers, all of them mocks. It
 * notes what they get, loads the module that its argument names, and compares. */
#include <ggml-impl.h>

#include "mock_memory.h"
#include "model.h"

/* A GPU has memory of its own, and asks for products of 32 tokens or more. BLAS takes those too,
 * but from the CPU's memory. Both compute on a CPU back end that was started before the module. */
typedef struct mock {
    struct ggml_backend_device device;
    struct ggml_backend backend;
    const char *name;
    int64_t work; /* multiplications */
} mock;

static mock gpu = {.name = "GPU"}, blas = {.name = "BLAS"};
static struct ggml_backend_buffer_type gpu_memory;
static ggml_backend_t plain_cpu;

static bool is_product(const struct ggml_tensor *node) {
    return node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
}

static bool is_long_product(ggml_backend_dev_t d, const struct ggml_tensor *node) {
    (void)d;
    return is_product(node) && node->ne[node->op == GGML_OP_MUL_MAT ? 1 : 2] >= 32;
}

static bool supports(ggml_backend_dev_t d, const struct ggml_tensor *node) {
    return d == &gpu.device || (is_long_product(d, node) && node->src[0]->op == GGML_OP_NONE);
}

static bool reads(ggml_backend_dev_t d, ggml_backend_buffer_type_t type) {
    return (d == &gpu.device) == (type == &gpu_memory);
}

static ggml_backend_buffer_type_t memory_of(ggml_backend_dev_t d) {
    return d == &gpu.device ? &gpu_memory : ggml_backend_cpu_buffer_type();
}

static enum ggml_backend_dev_type type_of(ggml_backend_dev_t d) {
    return d == &gpu.device ? GGML_BACKEND_DEVICE_TYPE_GPU : GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

static const char *device_name(ggml_backend_dev_t d) { return ((mock *)d)->name; }
static const char *backend_name(ggml_backend_t b) { return device_name(b->device); }

static enum ggml_status compute(ggml_backend_t b, struct ggml_cgraph *graph) {
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor *node = graph->nodes[i];
        if (is_product(node))
            ((mock *)b->device)->work += ggml_nelements(node) * node->src[0]->ne[0];
    }
    return ggml_backend_graph_compute(plain_cpu, graph);
}

static void make_mock(mock *m) {
    m->device.iface =
        (struct ggml_backend_device_i){.get_name = device_name,
                                       .get_description = device_name,
                                       .get_type = type_of,
                                       .get_buffer_type = memory_of,
                                       .supports_op = supports,
                                       .supports_buft = reads,
                                       .offload_op = m == &gpu ? is_long_product : NULL};
    m->backend = (struct ggml_backend){
        .iface = {.get_name = backend_name, .graph_compute = compute}, .device = &m->device};
}

/* Whether a loader would put a weight in a repacking buffer of this name. */
static bool keeps_its_weights(const char *name, enum ggml_type type, int rows) {
    struct ggml_backend_buffer_type memory = private_memory(name, cpu_device());
    struct ggml_context *c = new_context();
    const bool keeps = cpu_accepts(&memory, ggml_new_tensor_2d(c, type, 1024, rows), 0);
    ggml_free(c);
    return keeps;
}

typedef struct outcome {
    int64_t gpu_work, blas_work;
    report cpu;
    float logits[100];
} outcome;

static const design mixture = {.name = "experts",
                               .type = GGML_TYPE_Q4_0,
                               .down_type = GGML_TYPE_Q4_0,
                               .glu = GGML_GLU_OP_SWIGLU,
                               .hidden = 1024,
                               .experts = 4,
                               .used = 2};

/* With a GPU, it holds all but the experts, as under --cpu-moe. */
static outcome run_beside(bool with_gpu, bool with_blas, int tokens, loading how) {
    model m = load_model(&mixture, how), on_gpu = load_model(&mixture, COPIED), mixed = m;
    on_gpu.buffers[0]->buft = &gpu_memory;
    for (int i = OUTPUT; with_gpu && i < GATE; i++) mixed.tensors[i] = on_gpu.tensors[i];
    ggml_backend_t backends[3];
    int count = 0;
    if (with_gpu) backends[count++] = &gpu.backend;
    if (with_blas) backends[count++] = &blas.backend;
    backends[count++] = ggml_backend_dev_init(cpu_device(), NULL);
    gpu.work = blas.work = 0;
    float *logits = run_model(&mixed, backends, count, tokens);
    last_report = (report){0};
    ggml_backend_free(backends[count - 1]);
    outcome result = {gpu.work, blas.work, last_report, {0}};
    memcpy(result.logits, logits, sizeof result.logits);
    free(logits);
    free_model(&m);
    free_model(&on_gpu);
    return result;
}

/* Each side rounds five inputs in a row to within 1 / 254 of their largest values. */
static bool agree(const outcome *a, const outcome *b) {
    return relative_error(a->logits, b->logits, 100) < 10.0 / 254;
}

/* A GPU could not have read them, so it must not get them because we claimed them. */
static void check_repacked_experts_stay_on_the_cpu(const outcome *prompt) {
    struct ggml_backend_buffer_type memory = private_memory("CPU_REPACK", cpu_device());
    repacking = &memory;
    CHECK(!keeps_its_weights("CPU_REPACK", GGML_TYPE_Q4_0, 512));
    for (loading how = COPIED; how <= MAPPED; how++) {
        const outcome now = run_beside(true, false, 32, how);
        CHECK(now.gpu_work < prompt->gpu_work / 2 && now.cpu.experts == 3 && agree(&now, prompt));
    }
    model m = load_model(&mixture, MAPPED);
    CHECK(is_packed(&m, GATE));
    free_model(&m);
    repacking = NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const bool always = getenv("SWIGLU_GGML_PACK") != NULL;
    load_backends();
    plain_cpu = ggml_backend_dev_init(cpu_device(), NULL);
    gpu_memory = private_memory("GPU", &gpu.device);
    make_mock(&gpu);
    make_mock(&blas);
    ggml_backend_device_register(&blas.device);
    const outcome on_blas = run_beside(false, true, 32, MAPPED),
                  token = run_beside(true, false, 1, MAPPED),
                  prompt = run_beside(true, false, 32, MAPPED),
                  both = run_beside(true, true, 32, MAPPED);
    CHECK(on_blas.blas_work && token.gpu_work && prompt.gpu_work > 32 * token.gpu_work);
    CHECK(keeps_its_weights("CPU_REPACK", GGML_TYPE_Q4_0, 512));
    CHECK(ggml_backend_load(argv[1]));

    outcome now = run_beside(false, true, 32, MAPPED);
    const int router_work = 32 * 256 * mixture.experts; /* whose matrix is too narrow for us */
    CHECK(now.blas_work == router_work && now.cpu.experts == 1 && agree(&now, &on_blas));
    CHECK(keeps_its_weights("CPU_REPACK", GGML_TYPE_Q8_K, 512));
    CHECK(keeps_its_weights("CPU_REPACK", GGML_TYPE_Q4_0, 32));
    CHECK(keeps_its_weights("CPU_REPACK", GGML_TYPE_Q4_0, 256) ==
          !always); /* one token would be ggml's */
    CHECK(keeps_its_weights("AMX", GGML_TYPE_Q4_0, 512) == !(always || getenv("EXPECT_AMX")));
    CHECK(keeps_its_weights("CPU_KLEIDIAI", GGML_TYPE_Q4_0, 512) == !always);

    ggml_backend_device_register(&gpu.device);
    now = run_beside(true, false, 1, MAPPED); /* whose experts end a graph, and so are not fused */
    CHECK(now.gpu_work == token.gpu_work && now.cpu.experts == 3 && agree(&now, &token));
    now = run_beside(true, false, 32, MAPPED);
    CHECK(now.gpu_work == prompt.gpu_work && now.cpu.experts == 0 && agree(&now, &prompt));
    now = run_beside(true, true, 32, MAPPED);
    CHECK(now.gpu_work == both.gpu_work && agree(&now, &both));
    now = run_beside(false, true, 32, MAPPED); /* as under --device none */
    CHECK(now.blas_work == router_work && now.cpu.experts == 1);
#ifdef __x86_64__
    check_repacked_experts_stay_on_the_cpu(&prompt);
#endif
    ggml_backend_free(plain_cpu);
    return 0;
}
