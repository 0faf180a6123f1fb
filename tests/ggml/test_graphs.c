/* Small graphs as plain ggml programs build them. The environment loads the module. */
#include <ggml-alloc.h>
#include <math.h>

#include "common.h"

typedef struct ggml_tensor tensor;

static void fill(tensor *t, float value) {
    for (int64_t i = 0; i < ggml_nelements(t); i++) ((float *)t->data)[i] = value;
}

static struct ggml_cgraph *graph_of(struct ggml_context *c, tensor *last) {
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, last);
    return graph;
}

static report run_once(struct ggml_cgraph *graph) {
    ggml_backend_t backend = start_cpu(2);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    return stop_cpu(backend);
}

static ggml_backend_buffer_t allocate_all(struct ggml_context *c) {
    ggml_backend_buffer_t buffer =
        ggml_backend_alloc_ctx_tensors_from_buft(c, ggml_backend_cpu_buffer_type());
    ggml_backend_buffer_clear(buffer, 0);
    return buffer;
}

/* The buffer is not marked as weights, as in rpc-server. */
static bool takes_product(enum ggml_type type, int rows, int tokens) {
    struct ggml_context *c = new_context();
    tensor *y = ggml_mul_mat(c, ggml_new_tensor_2d(c, type, 256, rows),
                             ggml_new_tensor_2d(c, GGML_TYPE_F32, 256, tokens));
    ggml_backend_buffer_t buffer = allocate_all(c);
    const report ran = run_once(graph_of(c, y));
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
    return ran.products == 1;
}

static void check_what_stays_with_ggml(bool exact) {
    CHECK(takes_product(GGML_TYPE_Q8_0, 64, 32) && takes_product(GGML_TYPE_Q8_0, 2048, 1));
    CHECK(takes_product(GGML_TYPE_Q8_0, 16, 256) == exact); /* narrow */
    CHECK(takes_product(GGML_TYPE_Q4_0, 256, 1) == exact);  /* too little */
    CHECK(takes_product(GGML_TYPE_F32, 2048, 8) == exact && takes_product(GGML_TYPE_F32, 2048, 16));
}

/* The product is of ones, so each result is its depth, or 0 for a slot without an expert. Another
 * choice is an error. */
static void check_choices_of_experts(void) {
    enum { SIDE = 512 };
    struct ggml_context *c = new_context();
    tensor *w = ggml_new_tensor_3d(c, GGML_TYPE_F32, SIDE, SIDE, 2),
           *x = ggml_new_tensor_3d(c, GGML_TYPE_F32, SIDE, 1, 1);
    tensor *chosen = ggml_new_tensor_2d(c, GGML_TYPE_I32, 2, 1),
           *y = ggml_mul_mat_id(c, w, x, chosen);
    struct ggml_cgraph *graph = graph_of(c, y);
    ggml_backend_buffer_t buffer = allocate_all(c);
    fill(w, 1);
    fill(x, 1);
    fill(y, 1);
    const float *results = y->data;
    memcpy(chosen->data, (const int32_t[]){1, -1}, 2 * sizeof(int32_t));
    CHECK(run_once(graph).experts == 1);
    CHECK(results[0] == SIDE && results[SIDE - 1] == SIDE && results[SIDE] == 0 &&
          results[2 * SIDE - 1] == 0);
    ((int32_t *)chosen->data)[1] = 2;
    ggml_backend_t backend = start_cpu(2);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_FAILED);
    CHECK(ggml_graph_node(graph, 0) == y);
    stop_cpu(backend);
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

/* Attention without flash: four heads of permuted queries share each of two matrices, which are
 * views of a cache. Every row holds one value, so each result is a product of three numbers. */
static void check_heads(int tokens, int sequences) {
    enum { WIDTH = 64, ROWS = 1024, HEADS = 8, SHARED = 2 };
    struct ggml_context *c = new_context();
    tensor *cache = ggml_new_tensor_3d(c, GGML_TYPE_F32, WIDTH, SHARED, ROWS);
    tensor *x = ggml_new_tensor_4d(c, GGML_TYPE_F32, WIDTH, HEADS, tokens, sequences);
    tensor *y = ggml_mul_mat(c, ggml_permute(c, cache, 0, 2, 1, 3), ggml_permute(c, x, 0, 2, 1, 3));
    ggml_backend_buffer_t buffer = allocate_all(c);
    for (int64_t i = 0; i < ggml_nelements(cache); i++)
        ((float *)cache->data)[i] = (float)(i / WIDTH % 13);
    for (int64_t i = 0; i < ggml_nelements(x); i++) ((float *)x->data)[i] = (float)(i / WIDTH % 11);
    CHECK(run_once(graph_of(c, y)).heads == 1);
    for (int64_t i = 0; i < ggml_nelements(y); i++) {
        const int64_t row = i % ROWS, token = i / ROWS % tokens, head = i / ROWS / tokens % HEADS,
                      sequence = i / ROWS / tokens / HEADS;
        const int64_t key = (row * SHARED + head / (HEADS / SHARED)) % 13,
                      query = ((sequence * tokens + token) * HEADS + head) % 11;
        CHECK(((float *)y->data)[i] == (float)(WIDTH * key * query));
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

/* ---- Who can read the hidden values. With weights of 1 / D and inputs of 1, they are silu(1). */

enum { FFN_WIDTH = 256, FFN_TOKENS = 40 };
static const float silu_of_1 = 0.7310586f;

static tensor *ffn_of(struct ggml_context *c, tensor *w, tensor *x) {
    return ggml_mul_mat(c, w, ggml_swiglu_split(c, ggml_mul_mat(c, w, x), ggml_mul_mat(c, w, x)));
}

typedef struct watcher {
    const tensor *node;
    float seen;
} watcher;

/* As llama-imatrix does, it asks for a product and reads its input. */
static bool watch(tensor *t, bool asks, void *state) {
    watcher *own = state;
    if (!asks) own->seen = *(float *)t->src[1]->data;
    return !asks || t == own->node;
}

static void check_callback(tensor *w, bool watches) {
    struct ggml_context *c = new_context();
    tensor *x = ggml_new_tensor_2d(c, GGML_TYPE_F32, FFN_WIDTH, FFN_TOKENS),
           *down = ffn_of(c, w, x);
    struct ggml_cgraph *graph = graph_of(c, ggml_add(c, down, x));
    ggml_set_input(x);
    ggml_backend_t backend = start_cpu(2);
    ggml_backend_sched_t scheduler =
        ggml_backend_sched_new(&backend, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, false);
    watcher state = {.node = watches ? down : NULL};
    ggml_backend_sched_set_eval_callback(scheduler, watch, &state);
    CHECK(ggml_backend_sched_alloc_graph(scheduler, graph));
    fill(x, 1);
    CHECK(ggml_backend_sched_graph_compute(scheduler, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_sched_free(scheduler);
    CHECK(stop_cpu(backend).ffns == !watches);
    CHECK(!watches || fabsf(state.seen - silu_of_1) < 1e-6f);
    ggml_free(c);
}

static void check_hidden_values_are_there_to_read(void) {
    struct ggml_context *c = new_context();
    tensor *w = ggml_new_tensor_2d(c, GGML_TYPE_F32, FFN_WIDTH, FFN_WIDTH);
    tensor *x = ggml_new_tensor_2d(c, GGML_TYPE_F32, FFN_WIDTH, FFN_TOKENS),
           *down = ffn_of(c, w, x);
    struct ggml_cgraph *graph = graph_of(c, ggml_add(c, down, x));
    ggml_backend_buffer_t buffer = allocate_all(c); /* so each node has memory of its own */
    fill(w, 1.0f / FFN_WIDTH);
    fill(x, 1);
    const report ran = run_once(graph);
    CHECK(ran.groups == 1 && ran.products == 1 &&
          fabsf(*(float *)down->src[1]->data - silu_of_1) < 1e-6f);
    check_callback(w, false);
    check_callback(w, true);
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

/* `run` looks for the one line that names it. */
static void give_two_weights_a_nan(void) {
    enum { SIDE = 1024, F16_NAN = 0x7E00 };
    struct ggml_context *c = new_context();
    tensor *spoilt = ggml_set_name(ggml_new_tensor_2d(c, GGML_TYPE_Q8_0, SIDE, SIDE), "spoilt");
    tensor *other = ggml_set_name(ggml_dup_tensor(c, spoilt), "other");
    tensor *y = ggml_mul_mat(c, ggml_dup_tensor(c, spoilt),
                             ggml_mul_mat(c, spoilt, ggml_new_tensor_1d(c, GGML_TYPE_F32, SIDE)));
    y = ggml_add(c, y, ggml_mul_mat(c, other, ggml_new_tensor_1d(c, GGML_TYPE_F32, SIDE)));
    ggml_backend_buffer_t buffer = allocate_all(c);
    *(uint16_t *)((char *)spoilt->data + 100 * spoilt->nb[1]) = F16_NAN;
    *(uint16_t *)((char *)other->data + 7 * other->nb[1]) = F16_NAN;
    for (int i = 0; i < 2; i++) CHECK(run_once(graph_of(c, y)).products == 3);
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

/* As for a batch without logits. The line on stderr must wait for the batch that has them. */
static void leave_a_weight_idle_at_first(void) {
    struct ggml_context *c = new_context();
    tensor *w = ggml_new_tensor_2d(c, GGML_TYPE_F32, 1000, 1300);
    tensor *none = ggml_mul_mat(c, w, ggml_new_tensor_2d(c, GGML_TYPE_F32, 1000, 0));
    tensor *some = ggml_mul_mat(c, w, ggml_new_tensor_2d(c, GGML_TYPE_F32, 1000, 1));
    ggml_set_output(none);
    ggml_backend_buffer_t buffer = allocate_all(c);
    ggml_backend_t backend = start_cpu(2);
    CHECK(ggml_backend_graph_compute(backend, graph_of(c, none)) == GGML_STATUS_SUCCESS);
    CHECK(ggml_backend_graph_compute(backend, graph_of(c, some)) == GGML_STATUS_SUCCESS);
    stop_cpu(backend);
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

/* Experts whose sum is in another graph, as beside a GPU. Gives the outputs, to be freed. Unless x
 * is kept, ggml puts them over it. */
static float *run_bare_experts(tensor *const w[3], int tokens, bool keeps_x) {
    enum { USED = 2 };
    struct ggml_context *c = new_context();
    tensor *in = ggml_new_tensor_3d(c, GGML_TYPE_F32, w[0]->ne[0], 1, tokens);
    tensor *chosen = ggml_new_tensor_2d(c, GGML_TYPE_I32, USED, tokens);
    tensor *x = ggml_cont(c, in), *gate = ggml_mul_mat_id(c, w[0], x, chosen);
    tensor *hidden = ggml_swiglu_split(c, gate, ggml_mul_mat_id(c, w[1], x, chosen));
    tensor *y = ggml_mul_mat_id(c, w[2], hidden, chosen);
    ggml_set_input(in);
    ggml_set_input(chosen);
    ggml_set_output(y);
    if (keeps_x) ggml_set_output(x);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_scale(c, y, 2));
    ggml_gallocr_t memory = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    CHECK(ggml_gallocr_alloc_graph(memory, graph));
    const char *start = y->data, *input = x->data;
    CHECK(keeps_x != (input < start + ggml_nbytes(y) && start < input + ggml_nbytes(x)));

    float *values = random_weights(in, GGML_TYPE_F32, 1), *result = malloc(ggml_nbytes(y));
    ggml_backend_tensor_set(in, values, 0, ggml_nbytes(in));
    for (int i = 0; i < USED * tokens; i++) ((int32_t *)chosen->data)[i] = i % (int)w[0]->ne[2];
    ggml_backend_t backend = start_cpu(2);
    CHECK(result && ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(y, result, 0, ggml_nbytes(y));
    ggml_backend_free(backend);
    ggml_gallocr_free(memory);
    ggml_free(c);
    free(values);
    CHECK(last_report.experts == 1);
    return result;
}

static void check_experts_over_their_input(void) {
    enum { D = 512, H = 1024, COUNT = 3 };
    struct ggml_context *c = new_context();
    tensor *w[3];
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
    for (int tokens = 1; tokens < 300; tokens *= 17) {
        float *apart = run_bare_experts(w, tokens, true),
              *over = run_bare_experts(w, tokens, false);
        CHECK(relative_error(over, apart, 2 * D * tokens) == 0);
        free(apart);
        free(over);
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

int main(void) {
    ggml_log_set(read_log, NULL);
    ggml_backend_load_all();
    check_what_stays_with_ggml(getenv("SWIGLU_GGML_EXACT") != NULL);
    CHECK(!ggml_backend_dev_by_name("SWIGLU"));
    check_choices_of_experts();
    check_heads(1, 1);
    check_heads(70, 2);
    check_hidden_values_are_there_to_read();
    check_experts_over_their_input();
    give_two_weights_a_nan();
    leave_a_weight_idle_at_first();
    return 0;
}
