#include "model.h"

#include <ggml-alloc.h>
#include <math.h>
#ifdef _WIN32
#include <io.h>
#include <windows.h>
#else
#include <sys/mman.h>
#endif

enum { WIDTH = 256, HEAD = 64, RANK = 8, MOST_NODES = 256 };

typedef struct ggml_tensor tensor;

ggml_backend_buffer_type_t repacking;

static bool is_merged(const design *d) { return d->form >= MERGED && d->form <= MERGED_VIEWS; }

static void declare_tensors(model *m, loading how) {
    const design *d = &m->design;
    const int experts = d->experts ? d->experts : 1, hidden = d->hidden ? d->hidden : 256;
    const int vocabulary = 100, up = hidden << is_merged(d);
    const enum ggml_type f32 = GGML_TYPE_F32;
    const struct {
        enum ggml_type type;
        int columns, rows, count;
    } shapes[TENSORS] = {[EMBEDDINGS] = {d->down_type, WIDTH, vocabulary, 1},
                         [OUTPUT] = {d->down_type, WIDTH, vocabulary, 1},
                         [Q] = {d->type, WIDTH, WIDTH, 1},
                         [Q_BIAS] = {f32, WIDTH, 1, 1},
                         [HEADS] = {GGML_TYPE_Q8_0, HEAD, HEAD, WIDTH / HEAD},
                         [K] = {d->type, WIDTH, HEAD, 1},
                         [V] = {d->down_type, WIDTH, d->views ? 2 * HEAD : HEAD, 1},
                         [O] = {d->type, WIDTH, WIDTH, 1},
                         [ROUTER] = {f32, WIDTH, experts, 1},
                         [LORA_A] = {f32, WIDTH, RANK, experts},
                         [LORA_B] = {f32, RANK, up, experts},
                         [SHARED_GATE] = {GGML_TYPE_Q8_0, WIDTH, HEAD, 1},
                         [SHARED_UP] = {GGML_TYPE_Q8_0, WIDTH, HEAD, 1},
                         [SHARED_DOWN] = {GGML_TYPE_Q8_0, HEAD, WIDTH, 1},
                         [SHARED_SHARE] = {f32, WIDTH, 1, 1},
                         [GATE] = {d->type, WIDTH, hidden, experts},
                         {f32, hidden, experts, 1},
                         {f32, experts, 1, 1},
                         [UP] = {d->type, WIDTH, up, experts},
                         {f32, up, experts, 1},
                         {f32, experts, 1, 1},
                         [DOWN] = {d->down_type, hidden, WIDTH, experts},
                         {f32, WIDTH, experts, 1},
                         {f32, experts, 1, 1}};
    for (int i = 0; i < TENSORS; i++)
        m->tensors[i] = ggml_new_tensor_3d(m->context, how == WIDENED ? f32 : shapes[i].type,
                                           shapes[i].columns, shapes[i].rows, shapes[i].count);
    for (int i = 0; i < TENSORS; i++) ggml_format_name(m->tensors[i], "tensor %d", i);
}

static void ask_where_weights_go(const model *m) {
    for (int i = OUTPUT; i < TENSORS; i++) {
        const tensor *w = m->tensors[i];
        const int used = i >= GATE ? m->design.used : 0;
        if (w->type == GGML_TYPE_F32) continue;
        const bool is_4_bit = w->type == GGML_TYPE_Q4_0 || w->type == GGML_TYPE_Q4_K;
        if (repacking && is_4_bit) cpu_accepts(repacking, w, used);
        CHECK(cpu_accepts(ggml_backend_cpu_buffer_type(), w, used));
    }
}

static char *map_file(FILE *file, size_t bytes, bool writable) {
#ifdef _WIN32
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the runtime gives a handle. */
    HANDLE handle = (HANDLE)_get_osfhandle(_fileno(file));
    HANDLE mapping =
        CreateFileMappingA(handle, NULL, writable ? PAGE_READWRITE : PAGE_READONLY, 0, 0, NULL);
    char *view = MapViewOfFile(mapping, writable ? FILE_MAP_WRITE : FILE_MAP_READ, 0, 0, bytes);
    CHECK(view && CloseHandle(mapping));
#else
    char *view = mmap(NULL, bytes, PROT_READ | writable * PROT_WRITE, MAP_SHARED, fileno(file), 0);
    CHECK(view != MAP_FAILED);
#endif
    return view;
}

static void unmap_file(char *view, size_t bytes) {
#ifdef _WIN32
    CHECK(bytes && UnmapViewOfFile(view));
#else
    CHECK(munmap(view, bytes) == 0);
#endif
}

static void map_tensors(model *m, void *const *contents, bool apart) {
    FILE *file = tmpfile();
    CHECK(file);
    size_t offsets[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        offsets[i] = GGML_PAD(m->mapped_bytes, 32);
        m->mapped_bytes = offsets[i] + ggml_nbytes(m->tensors[i]);
        CHECK(fseek(file, (long)offsets[i], SEEK_SET) == 0);
        CHECK(fwrite(contents[i], ggml_nbytes(m->tensors[i]), 1, file) == 1);
    }
    CHECK(fflush(file) == 0);
    m->mapping = map_file(file, m->mapped_bytes, false);
    m->writable = map_file(file, m->mapped_bytes, true);
    CHECK(fclose(file) == 0);
    for (int i = 0; i < TENSORS; i++) {
        char *start = m->mapping + offsets[i];
        const size_t bytes = apart ? ggml_nbytes(m->tensors[i]) : m->mapped_bytes;
        if (apart || i == 0)
            m->buffers[i] = ggml_backend_dev_buffer_from_host_ptr(cpu_device(), start, bytes, 0);
        CHECK(ggml_backend_tensor_alloc(m->buffers[apart * i], m->tensors[i], start) ==
              GGML_STATUS_SUCCESS);
    }
}

model load_model(const design *d, loading how) {
    model m = {.design = *d, .context = new_context()}, narrow = m;
    narrow.context = new_context();
    declare_tensors(&m, how);
    declare_tensors(&narrow, COPIED);
    void *contents[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        contents[i] = random_weights(m.tensors[i], narrow.tensors[i]->type, 7919 * (i + 1));
    for (int i = GATE + 2; i < TENSORS; i += 3)
        for (int e = 0; e < m.tensors[i]->ne[0]; e++)
            ((float *)contents[i])[e] = 0.6f + 0.1f * (float)((e + i) % 11);
    if (d->zero_scale) *(float *)contents[UP + 2] = 0;
    ask_where_weights_go(&m);
    if (how == MAPPED || how == MAPPED_APART) {
        map_tensors(&m, contents, how == MAPPED_APART);
    } else {
        m.buffers[0] =
            ggml_backend_alloc_ctx_tensors_from_buft(m.context, ggml_backend_cpu_buffer_type());
        for (int i = 0; i < TENSORS; i++)
            ggml_backend_tensor_set(m.tensors[i], contents[i], 0, ggml_nbytes(m.tensors[i]));
    }
    for (int i = 0; i < TENSORS && m.buffers[i]; i++)
        ggml_backend_buffer_set_usage(m.buffers[i], GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (int i = 0; i < TENSORS; i++) free(contents[i]);
    ggml_free(narrow.context);
    return m;
}

void free_model(model *m) {
    for (int i = 0; i < TENSORS; i++) ggml_backend_buffer_free(m->buffers[i]);
    if (m->mapping) unmap_file(m->mapping, m->mapped_bytes);
    if (m->writable) unmap_file(m->writable, m->mapped_bytes);
    ggml_free(m->context);
}

typedef struct builder {
    const design *design;
    tensor *const *weights;
    struct ggml_context *c;
    struct ggml_cgraph *graph;
    tensor *ids, *positions;
} builder;

static tensor *add_now(const builder *b, tensor *node) {
    ggml_build_forward_expand(b->graph, node);
    return node;
}

static tensor *in_heads(const builder *b, tensor *x) {
    return ggml_reshape_3d(b->c, x, HEAD, x->ne[0] / HEAD, x->ne[1]);
}

static tensor *attention(const builder *b, tensor *x) {
    struct ggml_context *c = b->c;
    tensor *const *w = b->weights;
    tensor *values = w[V], *q = ggml_mul_mat(c, w[Q], x);
    if (b->design->views)
        values = ggml_view_2d(c, values, WIDTH, HEAD, 2 * values->nb[1], values->nb[1]);
    if (b->design->biases) q = ggml_add(c, q, w[Q_BIAS]);
    q = add_now(b, ggml_rope(c, in_heads(b, q), b->positions, HEAD, 0));
    tensor *v = add_now(b, in_heads(b, ggml_mul_mat(c, values, x)));
    tensor *k =
        add_now(b, ggml_rope(c, in_heads(b, ggml_mul_mat(c, w[K], x)), b->positions, HEAD, 0));
    q = ggml_permute(c, q, 0, 2, 1, 3);
    if (b->design->heads) q = ggml_mul_mat(c, w[HEADS], q);
    tensor *scores = ggml_mul_mat(c, ggml_permute(c, k, 0, 2, 1, 3), q);
    tensor *mixed = ggml_mul_mat(c, ggml_cont(c, ggml_permute(c, v, 1, 2, 0, 3)),
                                 ggml_soft_max_ext(c, scores, NULL, 1 / sqrtf(HEAD), 0));
    mixed = ggml_cont_2d(c, ggml_permute(c, mixed, 0, 2, 1, 3), WIDTH, x->ne[1]);
    return ggml_mul_mat(c, w[O], mixed);
}

static tensor *multiply(const builder *b, int weight, tensor *x, tensor *chosen) {
    return chosen ? ggml_mul_mat_id(b->c, b->weights[weight], x, chosen)
                  : ggml_mul_mat(b->c, b->weights[weight], x);
}

static tensor *project(const builder *b, int weight, tensor *x, tensor *chosen) {
    struct ggml_context *c = b->c;
    tensor *y = multiply(b, weight, x, chosen);
    tensor *bias = b->weights[weight + 1], *scale = b->weights[weight + 2];
    if (chosen) {
        const int64_t experts = scale->ne[0];
        scale = ggml_reshape_3d(c, scale, 1, experts, 1);
        scale = ggml_get_rows(c, ggml_repeat_4d(c, scale, 1, experts, x->ne[2], 1), chosen);
    }
    if (b->design->scales) y = ggml_mul(c, y, scale);
    if (b->design->lora && weight == UP)
        y = ggml_add(c, y, multiply(b, LORA_B, multiply(b, LORA_A, x, chosen), chosen));
    if (b->design->biases) y = chosen ? ggml_add_id(c, y, bias, chosen) : ggml_add(c, y, bias);
    return y;
}

static tensor *half_of(const builder *b, tensor *whole, size_t half) {
    return ggml_view_3d(b->c, whole, whole->ne[0] / 2, whole->ne[1], whole->ne[2], whole->nb[1],
                        whole->nb[2], half * whole->nb[1] / 2);
}

static tensor *hidden_of(const builder *b, tensor *x, tensor *chosen) {
    struct ggml_context *c = b->c;
    const enum ggml_glu_op op = b->design->glu;
    const ffn_form form = b->design->form;
    tensor *up = project(b, UP, x, chosen);
    if (form == PLAIN_GELU) return ggml_gelu(c, up);
    if (form == PLAIN_RELU_SQUARED) return ggml_sqr(c, ggml_relu(c, up));
    if (form == MERGED || form == MERGED_SWAPPED) return ggml_glu(c, up, op, form != MERGED);
    tensor *gate = form == SEPARATE ? project(b, GATE, x, chosen) : half_of(b, up, 0);
    if (form == MERGED_VIEWS) up = half_of(b, up, 1);
    if (op == GGML_GLU_OP_SWIGLU_OAI) return ggml_swiglu_oai(c, gate, up, 1.702f, 1);
#ifdef GGML_1
    if (op == GGML_GLU_OP_SWIGLU_CLAMP) return ggml_swiglu_clamp(c, gate, up, 1);
#endif
    return ggml_glu_split(c, gate, up, op);
}

static tensor *ffn(const builder *b, tensor *x, tensor *chosen) {
    tensor *hidden = hidden_of(b, x, chosen), *y = project(b, DOWN, hidden, chosen);
    if (b->design->shows_hidden) ggml_set_output(hidden);
    return b->design->reuses_hidden ? ggml_add(b->c, y, hidden) : y;
}

static tensor *shared_expert(const builder *b, tensor *x) {
    tensor *hidden =
        ggml_swiglu_split(b->c, multiply(b, SHARED_GATE, x, NULL), multiply(b, SHARED_UP, x, NULL));
    return ggml_mul(b->c, multiply(b, SHARED_DOWN, hidden, NULL),
                    ggml_sigmoid(b->c, multiply(b, SHARED_SHARE, x, NULL)));
}

/* The router reads the embeddings, so that rounding cannot change its choice. */
static tensor *mixture(const builder *b, tensor *x, tensor *embedded) {
    struct ggml_context *c = b->c;
    const int used = b->design->used;
    const int64_t tokens = x->ne[1];
    tensor *odds = ggml_soft_max(c, ggml_mul_mat(c, b->weights[ROUTER], embedded));
    tensor *chosen = ggml_argsort_top_k(c, odds, used);
    tensor *shares =
        add_now(b, ggml_get_rows(c, ggml_reshape_3d(c, odds, 1, odds->ne[0], tokens), chosen));
    tensor *each = ffn(b, ggml_reshape_3d(c, x, WIDTH, 1, tokens), chosen);
    if (b->design->shows_experts) ggml_set_output(each);
    each = add_now(b, ggml_mul(c, each, shares));
    tensor *places[8];
    CHECK(used >= 1 && used <= 8);
    for (int i = 0; i < used; i++)
        places[i] = add_now(b, ggml_view_2d(c, each, WIDTH, tokens, each->nb[2], i * each->nb[1]));
    tensor *sum = places[0];
    for (int i = 1; i < used; i++) sum = add_now(b, ggml_add(c, sum, places[i]));
    if (used == 1) sum = ggml_cont(c, sum);
    return b->design->shared ? ggml_add(c, sum, shared_expert(b, x)) : sum;
}

static tensor *build_logits(const builder *b) {
    struct ggml_context *c = b->c;
    tensor *embedded = ggml_rms_norm(c, ggml_get_rows(c, b->weights[EMBEDDINGS], b->ids), 1e-6f);
    tensor *h = ggml_add(c, attention(b, embedded), embedded);
    tensor *x = add_now(b, ggml_rms_norm(c, h, 1e-6f));
    h = ggml_add(c, b->design->experts ? mixture(b, x, embedded) : ffn(b, x, NULL), h);
    tensor *vocabulary = b->weights[b->design->tied ? EMBEDDINGS : OUTPUT];
    return add_now(b, ggml_mul_mat(c, vocabulary, ggml_rms_norm(c, h, 1e-6f)));
}

static tensor *new_input(struct ggml_context *c, int tokens) {
    tensor *input = ggml_new_tensor_1d(c, GGML_TYPE_I32, tokens);
    ggml_set_input(input);
    return input;
}

float *run_model(const model *m, ggml_backend_t *backends, int count, int tokens) {
    struct ggml_context *c = new_context();
    const builder b = {&m->design,        m->tensors,           c,
                       ggml_new_graph(c), new_input(c, tokens), new_input(c, tokens)};
    tensor *logits = build_logits(&b);
    ggml_set_output(logits);
    ggml_backend_sched_t scheduler =
        ggml_backend_sched_new(backends, NULL, count, MOST_NODES, false, true);
    CHECK(ggml_backend_sched_alloc_graph(scheduler, b.graph));
    for (int32_t i = 0; i < tokens; i++) {
        const int32_t id = (37 * i + 5) % (int32_t)(m->tensors[EMBEDDINGS]->ne[1] / 2);
        ggml_backend_tensor_set(b.ids, &id, i * sizeof id, sizeof id);
        ggml_backend_tensor_set(b.positions, &i, i * sizeof i, sizeof i);
    }
    CHECK(ggml_backend_sched_graph_compute(scheduler, b.graph) == GGML_STATUS_SUCCESS);
    float *result = malloc(ggml_nbytes(logits));
    CHECK(result);
    ggml_backend_tensor_get(logits, result, 0, ggml_nbytes(logits));
    ggml_backend_sched_free(scheduler);
    ggml_free(c);
    return result;
}

float *run_on_cpu(const model *m, int tokens, int threads) {
    ggml_backend_t backend = start_cpu(threads);
    float *logits = run_model(m, &backend, 1, tokens);
    stop_cpu(backend);
    return logits;
}

bool is_packed(const model *m, int tensor_index) {
    enum { TOKENS = 16 }; /* so that no product is too short for the module */
    const tensor *weight = m->tensors[tensor_index];
    const size_t bytes = ggml_nbytes(weight);
    char *in_file = m->writable + ((char *)weight->data - m->mapping), *kept = malloc(bytes);
    CHECK(kept);
    float *before = run_on_cpu(m, TOKENS, 2);
    memcpy(kept, in_file, bytes);
    /* The first half has the tokens' own embeddings, in a vocabulary. */
    const size_t spared = weight->ne[2] > 1 ? 0 : weight->ne[1] / 2 * weight->nb[1];
    memset(in_file + spared, 0, bytes - spared);
    float *after = run_on_cpu(m, TOKENS, 2);
    memcpy(in_file, kept, bytes);
    const bool same = relative_error(after, before, TOKENS * (int)m->tensors[OUTPUT]->ne[1]) == 0;
    free(before);
    free(after);
    free(kept);
    return same;
}
