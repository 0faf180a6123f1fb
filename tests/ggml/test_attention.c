/* FLASH_ATTN_EXT on a back end from before the module, which its argument names, and on a later
 * one. */
#include <ggml-alloc.h>
#include <math.h>

#include "common.h"

typedef struct ggml_tensor tensor;

typedef struct attention_case {
    const char *name;
    enum ggml_type keys, values;
    int tokens, sequences, value_width; /* each 0 for the usual */
    bool has_no_mask, has_sinks, has_rows, has_heads_first;
    float cap, alibi;
    int unknown_setting;
    bool has_mask_for_each_head, stays_with_ggml;
} attention_case;

#define CACHE(k, v) .keys = GGML_TYPE_##k, .values = GGML_TYPE_##v

static const attention_case cases[] = {
    {.name = "one token", CACHE(F32, F32)},
    {.name = "a prompt", CACHE(F32, F32), .tokens = 20, .has_sinks = true, .cap = 2},
    {.name = "heads first",
     CACHE(F32, F32),
     .tokens = 3,
     .has_heads_first = true,
     .has_no_mask = true},
    {.name = "narrow values", CACHE(BF16, BF16), .tokens = 2, .value_width = 32},
    {.name = "sequences", CACHE(Q8_0, Q4_0), .tokens = 2, .sequences = 3},
#ifdef GGML_1
    {.name = "slots", CACHE(F32, F32), .tokens = 2, .sequences = 3, .has_rows = true},
#endif
#ifndef _WIN32 /* whose build has few types */
    {.name = "f16", CACHE(F16, F16), .tokens = 5},
#endif
    {.name = "ALiBi", CACHE(F32, F32), .alibi = 8, .stays_with_ggml = true},
    {.name = "a later setting", CACHE(F32, F32), .unknown_setting = 1, .stays_with_ggml = true},
    {.name = "a mask a head",
     CACHE(F32, F32),
     .has_mask_for_each_head = true,
     .stays_with_ggml = true}};

enum { WIDTH = 64, HEADS = 6, CACHE_HEADS = 2, ROWS = 320, STORED_ROWS = 400, MASK_ROWS = 64 };

static tensor *swap_rows_and_heads(struct ggml_context *c, tensor *t) {
    return ggml_permute(c, t, 0, 2, 1, 3);
}

static tensor *build(struct ggml_context *c, const attention_case *a) {
    const int tokens = a->tokens ? a->tokens : 1, sequences = a->sequences ? a->sequences : 1;
    const int caches = a->has_rows ? 1 : sequences, stored = a->has_rows ? STORED_ROWS : ROWS;
    tensor *q = a->has_heads_first
                    ? ggml_new_tensor_4d(c, GGML_TYPE_F32, WIDTH, tokens, HEADS, sequences)
                    : swap_rows_and_heads(
                          c, ggml_new_tensor_4d(c, GGML_TYPE_F32, WIDTH, HEADS, tokens, sequences));
    tensor *k = a->has_heads_first
                    ? ggml_new_tensor_4d(c, a->keys, WIDTH, stored, CACHE_HEADS, caches)
                    : swap_rows_and_heads(
                          c, ggml_new_tensor_4d(c, a->keys, WIDTH, CACHE_HEADS, stored, caches));
    tensor *v = swap_rows_and_heads(c, ggml_new_tensor_4d(c, a->values,
                                                          a->value_width ? a->value_width : WIDTH,
                                                          CACHE_HEADS, stored, caches));
    tensor *mask =
        ggml_set_name(ggml_new_tensor_4d(c, GGML_TYPE_F16, ROWS, MASK_ROWS,
                                         a->has_mask_for_each_head ? HEADS : 1, sequences),
                      "mask");
#ifdef GGML_1
    if (a->has_rows)
        return ggml_flash_attn_ext_rows(
            c, q, k, v, mask, ggml_new_tensor_2d(c, GGML_TYPE_I32, ROWS, sequences), 20, 0, 0);
#endif
    tensor *y = ggml_flash_attn_ext(c, q, k, v, a->has_no_mask ? NULL : mask, 20, a->alibi, a->cap);
    if (a->has_sinks) ggml_flash_attn_ext_add_sinks(y, ggml_new_tensor_1d(c, GGML_TYPE_F32, HEADS));
    y->op_params[9] = a->unknown_setting;
    return y;
}

static void fill_input(tensor *t, uint32_t seed) {
    const bool is_mask = strcmp(t->name, "mask") == 0;
    for (int64_t i = 0; is_mask && i < ggml_nelements(t); i++)
        ((ggml_fp16_t *)t->data)[i] =
            ggml_fp32_to_fp16(i % 23 < 9 || i % ROWS > 250 ? -INFINITY : (float)(i % 3));
    for (int64_t i = 0; t->type == GGML_TYPE_I32 && i < ggml_nelements(t); i++)
        ((int32_t *)t->data)[i] = i % 9 ? (int32_t)(i * 7 % STORED_ROWS) : -1;
    if (is_mask || t->type == GGML_TYPE_I32) return;
    void *values = random_weights(t, t->type, seed);
    memcpy(t->data, values, ggml_nbytes(t));
    free(values);
}

/* ggml rounds the queries to the keys' type, and some versions sum f16 values in f16. */
static void check_case(const attention_case *a, ggml_backend_t plain) {
    struct ggml_context *c = new_context();
    tensor *y = build(c, a);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, plain);
    uint32_t seed = 1;
    for (tensor *t = ggml_get_first_tensor(c); t; t = ggml_get_next_tensor(c, t))
        if (t->op == GGML_OP_NONE) fill_input(t, seed++);
    float *theirs = malloc(ggml_nbytes(y));
    CHECK(theirs && ggml_backend_graph_compute(plain, graph) == GGML_STATUS_SUCCESS);
    memcpy(theirs, y->data, ggml_nbytes(y));
    memset(y->data, 0xFF, ggml_nbytes(y));
    ggml_backend_t ours = start_cpu(2);
    CHECK(ggml_backend_graph_compute(ours, graph) == GGML_STATUS_SUCCESS);
    const double error = relative_error(y->data, theirs, (int)ggml_nelements(y));
    printf("%-15s differs by %.1e\n", a->name, error);
#ifdef _WIN32 /* whose build lacks f16, and so cannot read a mask */
    CHECK(stop_cpu(ours).attentions == a->has_no_mask);
#else
    CHECK(stop_cpu(ours).attentions == !a->stays_with_ggml);
#endif
    CHECK(error < (a->keys == GGML_TYPE_F32 ? 1e-5 : 0x1p-6));
    free(theirs);
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    load_backends();
    ggml_backend_t plain = start_cpu(1);
    CHECK(ggml_backend_load(argv[1]));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) check_case(&cases[i], plain);
    stop_cpu(plain);
    return 0;
}
