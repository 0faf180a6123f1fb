/* ggml, the library under llama.cpp: plain, and with weights in its CPU backend's extra buffers. */
#include "contenders/graph_layer.h"
#include "support.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct adapter {
    struct ggml_threadpool *pool;
    ggml_backend_buffer_t buffers[MATRICES];
};

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

const char *adapter_type_name(swiglu_type type) { return swiglu_describe_type(type).name; }

bool adapter_accepts(const struct workload *workload, enum ggml_type type) {
    (void)workload;
    return ggml_get_type_traits_cpu(type)->vec_dot != NULL;
}

void adapter_open(struct graph_layer *layer) {
    ggml_log_set(log_errors, NULL);
    ggml_cpu_init();
    struct adapter *adapter = allocate(1, sizeof *adapter);
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(layer->workload->threads);
    adapter->pool = ggml_threadpool_new(&pool);
    layer->adapter = adapter;
}

void adapter_close(struct graph_layer *layer) {
    struct adapter *adapter = layer->adapter;
    ggml_threadpool_free(adapter->pool);
    for (int i = 0; i < MATRICES; i++) ggml_backend_buffer_free(adapter->buffers[i]);
    free(adapter);
}

static ggml_backend_dev_t cpu_device(void) {
    return ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
}

static ggml_backend_buffer_type_t *extra_buffer_types(void) {
    ggml_backend_dev_get_extra_bufts_t list = NULL;
    void *address = ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(),
                                                      "ggml_backend_dev_get_extra_bufts");
    memcpy(&list, &address, sizeof list);
    return list(cpu_device());
}

/* ggml answers for a product whose weights claim to be in such a buffer. */
static bool can_multiply(struct graph_layer *layer, tensor *weights,
                         ggml_backend_buffer_type_t type) {
    struct ggml_context *context = layer->weights_context;
    tensor *x = ggml_new_tensor_1d(context, GGML_TYPE_F32, weights->ne[0]);
    tensor *product =
        layer->workload->active
            ? ggml_mul_mat_id(context, weights, x, ggml_new_tensor_1d(context, GGML_TYPE_I32, 1))
            : ggml_mul_mat(context, weights, x);
    weights->buffer = ggml_backend_buft_alloc_buffer(type, 0);
    bool supported = ggml_backend_dev_supports_op(cpu_device(), product);
    ggml_backend_buffer_free(weights->buffer);
    weights->buffer = NULL;
    return supported;
}

char *adapter_repack(struct graph_layer *layer, int matrix, double *seconds) {
    tensor *weights = layer->weights[matrix];
    ggml_backend_buffer_type_t *type = extra_buffer_types();
    while (*type && !can_multiply(layer, weights, *type)) type++;
    if (!*type) return NULL;

    /* The buffer only marks the tensor. Its data goes where every other contender's does. */
    size_t bytes = ggml_backend_buft_get_alloc_size(*type, weights);
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(*type, bytes);
    if (!buffer) die("out of memory: ggml was refused %zu bytes", bytes);
    ((struct adapter *)layer->adapter)->buffers[matrix] = buffer;
    ggml_backend_tensor_alloc(buffer, weights, ggml_backend_buffer_get_base(buffer));
    weights->data = allocate_resident(layer->workload->copies, bytes);
    layer->repacked_bytes[matrix] = bytes;

    double start = now();
    ggml_backend_tensor_set(weights, layer->workload->stacks[matrix].first.data, 0,
                            ggml_nbytes(weights));
    *seconds += now() - start;
    return weights->data;
}

static tensor *multiply(struct graph_layer *layer, int matrix, tensor *x, tensor *chosen) {
    struct ggml_context *context = layer->graph_context;
    return chosen ? ggml_mul_mat_id(context, layer->weights[matrix], x, chosen)
                  : ggml_mul_mat(context, layer->weights[matrix], x);
}

/* [d_model, active, tokens] to [d_model, tokens]. */
static tensor *sum_experts(struct ggml_context *context, tensor *outputs) {
    if (outputs->ne[1] == 1) return outputs;
    tensor *sum = NULL;
    for (size_t i = 0; i < (size_t)outputs->ne[1]; i++) {
        tensor *one = ggml_view_2d(context, outputs, outputs->ne[0], outputs->ne[2], outputs->nb[2],
                                   i * outputs->nb[1]);
        sum = sum ? ggml_add(context, sum, one) : one;
    }
    return sum;
}

tensor *adapter_build(struct graph_layer *layer, struct graph_inputs inputs) {
    struct ggml_context *context = layer->graph_context;
    tensor *hidden = ggml_swiglu_split(context, multiply(layer, GATE, inputs.x, inputs.chosen),
                                       multiply(layer, UP, inputs.x, inputs.chosen));
    tensor *y = multiply(layer, DOWN, hidden, inputs.chosen);
    return inputs.chosen ? sum_experts(context, ggml_mul(context, y, inputs.weights)) : y;
}

struct ggml_cplan adapter_plan(struct graph_layer *layer, size_t tokens) {
    (void)tokens;
    return ggml_graph_plan(layer->graph, layer->workload->threads,
                           ((struct adapter *)layer->adapter)->pool);
}

static const char *describe(void) {
    static char text[256];
    snprintf(text, sizeof text, "ggml %s, built with%s%s%s%s%s%s%s%s", ggml_version(),
             ggml_cpu_has_avx2() ? " AVX2" : "", ggml_cpu_has_avx512() ? " AVX-512" : "",
             ggml_cpu_has_avx512_vnni() || ggml_cpu_has_avx_vnni() ? " VNNI" : "",
             ggml_cpu_has_avx512_bf16() ? " BF16" : "", ggml_cpu_has_amx_int8() ? " AMX" : "",
             ggml_cpu_has_neon() ? " NEON" : "", ggml_cpu_has_dotprod() ? " DOTPROD" : "",
             ggml_cpu_has_llamafile() ? " llamafile" : " no llamafile kernels, so not at its best");
    return text;
}

EXPORTED const struct contender_family bench_contender_family = {
    .name = "ggml",
    .describe = describe,
    .attention = &graph_attention_calls,
    .contenders = {{"ggml", false, IN_F32, GRAPH_LAYER_CALLS},
                   {"ggml-repacked", true, IN_F32, GRAPH_LAYER_CALLS}}};
