/* ik_llama.cpp's fork of ggml, with its fused up and gate: plain, and repacked. */
#include "contenders/graph_layer.h"
#include "support.h"

#include <stdio.h>
#include <string.h>

/* The library exports these, but does not install their header. */
int iqk_repacked_type(const tensor *weights);
void iqk_repack_tensor(tensor *weights);

const char *adapter_type_name(swiglu_type type) {
    return type == SWIGLU_Q1_0 ? "q1_0_g128" : swiglu_describe_type(type).name;
}

/* On some other widths its float kernels give NaN, or abort. */
bool adapter_accepts(const struct workload *workload, enum ggml_type type) {
    (void)type;
    return workload->config.d_model % 32 == 0 && workload->config.d_hidden % 32 == 0;
}

void adapter_open(struct graph_layer *layer) { (void)layer; }

void adapter_close(struct graph_layer *layer) { (void)layer; }

char *adapter_repack(struct graph_layer *layer, int matrix, double *seconds) {
    tensor *weights = layer->weights[matrix];
    if (iqk_repacked_type(weights) == (int)weights->type) return NULL;
    size_t bytes = layer->repacked_bytes[matrix] = ggml_nbytes(weights);
    weights->data = allocate_resident(layer->workload->copies, bytes);
    memcpy(weights->data, layer->workload->stacks[matrix].first.data, bytes);
    double start = now();
    iqk_repack_tensor(weights);
    *seconds += now() - start;
    return weights->data;
}

tensor *adapter_build(struct graph_layer *layer, struct graph_inputs inputs) {
    struct ggml_context *context = layer->graph_context;
    tensor *gate = layer->weights[GATE], *up = layer->weights[UP], *down = layer->weights[DOWN];
    if (!inputs.chosen)
        return ggml_mul_mat(context, down,
                            ggml_fused_up_gate(context, up, gate, inputs.x, GGML_UNARY_OP_SILU));
    tensor *hidden =
        ggml_moe_up_gate(context, up, gate, inputs.x, inputs.chosen, GGML_UNARY_OP_SILU);
    return ggml_mul_multi_add(context, ggml_mul_mat_id(context, down, hidden, inputs.chosen),
                              inputs.weights);
}

struct ggml_cplan adapter_plan(struct graph_layer *layer, size_t tokens) {
    layer->graph->n_batch = (int)tokens; /* it chooses its kind of barrier by this */
    return ggml_graph_plan(layer->graph, layer->workload->threads);
}

static const char *describe(void) {
    static char text[256];
    snprintf(text, sizeof text, "ik_llama.cpp, built with%s%s%s%s%s",
             ggml_cpu_has_avx2() ? " AVX2" : "", ggml_cpu_has_avx512() ? " AVX-512" : "",
             ggml_cpu_has_avx512_vnni() || ggml_cpu_has_avx_vnni() ? " VNNI" : "",
             ggml_cpu_has_avx512_bf16() ? " BF16" : "", ggml_cpu_has_neon() ? " NEON" : "");
    return text;
}

EXPORTED const struct contender_family bench_contender_family = {
    .name = "ik",
    .describe = describe,
    .attention = &graph_attention_calls,
    .contenders = {{"ik", false, IN_F32, GRAPH_LAYER_CALLS},
                   {"ik-repacked", true, IN_F32, GRAPH_LAYER_CALLS}}};
