/* FLASH_ATTN_EXT as a graph, for ggml and for its fork in ik_llama.cpp. */
#include "contenders/graph_layer.h"

#include "support.h"

#include <math.h>
#include <stdlib.h>

#ifndef BENCH_IK
#include <ggml-cpu.h>
#endif

struct graph_attention {
    const struct attention_job *job;
    struct workload threads; /* which is all that the adapter reads of it */
    struct graph_layer layer;
    struct ggml_cplan plan;
    tensor *keys, *values;
};

/* From [rows, heads, width], as it lies, to ggml's [heads, rows, width]. */
static tensor *by_heads(struct ggml_context *c, swiglu_type type, const void *data, size_t rows,
                        size_t heads, size_t width) {
    tensor *t =
        ggml_new_tensor_3d(c, (enum ggml_type)type, (int64_t)width, (int64_t)heads, (int64_t)rows);
    t->data = (void *)data;
    return ggml_permute(c, t, 0, 2, 1, 3);
}

static void *prepare(const struct attention_job *job) {
    const swiglu_attention *a = &job->attention;
    const swiglu_type type = a->keys.type;
    if (type != SWIGLU_F16 && type != SWIGLU_BF16 && type != SWIGLU_Q8_0 && type != SWIGLU_Q4_0)
        return NULL;
#ifdef BENCH_IK /* which aborts on what it was not built for */
    if (type == SWIGLU_BF16 || type == SWIGLU_Q4_0 || a->rows % 32 || a->key_width % 64 ||
        a->key_width > 256)
        return NULL;
#endif
    struct graph_attention *g = allocate(1, sizeof *g);
    g->job = job;
    g->threads.threads = job->threads;
    g->layer.workload = &g->threads;
    adapter_open(&g->layer);
    struct ggml_context *c = g->layer.graph_context =
        ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    g->keys = by_heads(c, type, a->keys.data, a->rows, a->cache_heads, a->key_width);
    g->values = by_heads(c, type, a->values.data, a->rows, a->cache_heads, a->key_width);
    tensor *mask = ggml_new_tensor_2d(c, GGML_TYPE_F16, (int64_t)a->rows,
                                      (int64_t)GGML_PAD(job->tokens, MASK_ROW_MULTIPLE));
    mask->data = (void *)a->mask.data;
    tensor *y =
        ggml_flash_attn_ext(c, by_heads(c, SWIGLU_F32, job->x, job->tokens, a->heads, a->key_width),
                            g->keys, g->values, mask, 1 / sqrtf((float)a->key_width), 0, 0);
    y->data = job->y;
    g->layer.graph = ggml_new_graph(c);
    ggml_build_forward_expand(g->layer.graph, y);
    g->plan = adapter_plan(&g->layer, job->tokens);
    g->plan.work_data = allocate_resident(g->plan.work_size, 1);
    return g;
}

static void run(void *state, size_t copy) {
    struct graph_attention *g = state;
    g->keys->data = (char *)g->job->attention.keys.data + copy * g->job->copy_bytes;
    g->values->data = (char *)g->job->attention.values.data + copy * g->job->copy_bytes;
    if (ggml_graph_compute(g->layer.graph, &g->plan) != GGML_STATUS_SUCCESS)
        die("a peer could not compute its graph");
}

static void release(void *state) {
    struct graph_attention *g = state;
    ggml_free(g->layer.graph_context);
    adapter_close(&g->layer);
    free(g->plan.work_data);
    free(g);
}

const struct attention_calls graph_attention_calls = {
    .prepare = prepare, .run = run, .release = release};
