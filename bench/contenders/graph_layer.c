#include "contenders/graph_layer.h"

#include "support.h"
#include "synthetic.h"

#include <stdlib.h>
#include <strings.h>

#ifndef BENCH_IK
#include <ggml-cpu.h>
#endif

static size_t tensors_bytes(size_t tensors) { return tensors * (ggml_tensor_overhead() + 64); }

/* The peer's type of the same name and block, or GGML_TYPE_COUNT. Its ids need not be GGUF's. */
static enum ggml_type peer_type(swiglu_type type) {
    swiglu_type_info ours = swiglu_describe_type(type);
    const char *name = adapter_type_name(type);
    for (enum ggml_type id = 0; id < GGML_TYPE_COUNT; id++)
        if (ggml_type_name(id) && !strcasecmp(ggml_type_name(id), name) &&
            (size_t)ggml_blck_size(id) == ours.block_length &&
            ggml_type_size(id) == ours.block_bytes)
            return id;
    return GGML_TYPE_COUNT;
}

static bool peer_takes(const struct workload *workload) {
    for (int i = 0; i < MATRICES; i++) {
        enum ggml_type type = peer_type(workload->stacks[i].first.type);
        if (type == GGML_TYPE_COUNT || !adapter_accepts(workload, type)) return false;
    }
    return true;
}

static void repack(struct graph_layer *layer, struct packing *packing) {
    for (int i = 0; i < MATRICES; i++) {
        layer->repacked[i] = adapter_repack(layer, i, &packing->seconds);
        size_t bytes =
            layer->repacked[i] ? layer->repacked_bytes[i] : ggml_nbytes(layer->weights[i]);
        if (layer->repacked[i]) replicate(layer->repacked[i], bytes, layer->workload->copies);
        packing->bytes += bytes;
    }
}

void *graph_layer_load(const struct contender *contender, const struct workload *workload,
                       struct packing *packing) {
    if (!suits_peers(workload) || !peer_takes(workload)) return NULL;
    struct graph_layer *layer = allocate(1, sizeof *layer);
    layer->workload = workload;
    layer->plan = allocate(1, sizeof *layer->plan);
    layer->weights_context = ggml_init(
        (struct ggml_init_params){.mem_size = tensors_bytes(8 * MATRICES), .no_alloc = true});
    for (int i = 0; i < MATRICES; i++) {
        const struct matrix_stack *stack = &workload->stacks[i];
        layer->weights[i] = ggml_new_tensor_3d(layer->weights_context, peer_type(stack->first.type),
                                               (int64_t)stack->columns, (int64_t)stack->rows,
                                               (int64_t)workload->experts);
    }
    adapter_open(layer);
    if (!contender->packs) return layer;
    repack(layer, packing);
    if (layer->repacked[GATE] || layer->repacked[UP] || layer->repacked[DOWN]) return layer;
    graph_layer_unload(layer);
    return NULL;
}

static void select_copy(struct graph_layer *layer, size_t copy) {
    for (int i = 0; i < MATRICES; i++) {
        const struct workload *workload = layer->workload;
        layer->weights[i]->data =
            layer->repacked[i]
                ? layer->repacked[i] + copy * layer->repacked_bytes[i]
                : (void *)stack_matrix(&workload->stacks[i], copy * workload->experts);
    }
}

static tensor *wrap(struct graph_layer *layer, enum ggml_type type, size_t n0, size_t n1, size_t n2,
                    void *data) {
    tensor *view =
        ggml_new_tensor_3d(layer->graph_context, type, (int64_t)n0, (int64_t)n1, (int64_t)n2);
    view->data = data;
    return view;
}

static struct graph_inputs wrap_inputs(struct graph_layer *layer, const struct job *job) {
    size_t d_model = layer->workload->config.d_model, active = layer->workload->active;
    if (!active)
        return (struct graph_inputs){
            .x = wrap(layer, GGML_TYPE_F32, d_model, job->tokens, 1, job->x)};
    return (struct graph_inputs){
        .x = wrap(layer, GGML_TYPE_F32, d_model, 1, job->tokens, job->x),
        .chosen = wrap(layer, GGML_TYPE_I32, active, job->tokens, 1, job->chosen),
        .weights = wrap(layer, GGML_TYPE_F32, 1, active, job->tokens, job->weights)};
}

static void free_graph(struct graph_layer *layer) {
    if (layer->graph_context) ggml_free(layer->graph_context);
    free(layer->graph_memory);
    free(layer->plan->work_data);
}

void graph_layer_prepare(void *state, const struct job *job) {
    struct graph_layer *layer = state;
    const struct workload *workload = layer->workload;
    free_graph(layer);
    /* Each token and expert has at most three hidden rows and four others. */
    size_t rows = job->tokens * (workload->active ? workload->active : 1);
    size_t floats = rows * (3 * workload->config.d_hidden + 4 * workload->config.d_model + 2);
    size_t nodes = 16 + 2 * workload->active;
    size_t bytes =
        floats * sizeof(float) + tensors_bytes(nodes) + ggml_graph_overhead_custom(nodes, false);
    layer->graph_memory = allocate_resident(bytes, 1);
    layer->graph_context =
        ggml_init((struct ggml_init_params){.mem_size = bytes, .mem_buffer = layer->graph_memory});

    select_copy(layer, 0);
    tensor *y = adapter_build(layer, wrap_inputs(layer, job));
    y->data = job->y;
    layer->graph = ggml_new_graph_custom(layer->graph_context, nodes, false);
    ggml_build_forward_expand(layer->graph, y);
    *layer->plan = adapter_plan(layer, job->tokens);
    layer->plan->work_data = allocate_resident(layer->plan->work_size, 1);
}

void graph_layer_run(void *state, size_t copy) {
    struct graph_layer *layer = state;
    select_copy(layer, copy);
    if (ggml_graph_compute(layer->graph, layer->plan) != GGML_STATUS_SUCCESS)
        die("a peer could not compute its graph");
}

void graph_layer_unload(void *state) {
    struct graph_layer *layer = state;
    free_graph(layer);
    adapter_close(layer);
    ggml_free(layer->weights_context);
    for (int i = 0; i < MATRICES; i++) free(layer->repacked[i]);
    free(layer->plan);
    free(layer);
}
