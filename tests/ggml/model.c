#include "model.h"

#include <ggml-alloc.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

enum { WIDTH = 256, HIDDEN = 512, HEAD = 64, RANK = 8, MOST_NODES = 256 };

typedef struct ggml_tensor tensor;

static struct ggml_context *new_context(void) {
    const size_t bytes = MOST_NODES * ggml_tensor_overhead() + ggml_graph_overhead();
    return ggml_init((struct ggml_init_params){.mem_size = bytes, .no_alloc = true});
}

static void declare_tensors(model *m, loading how) {
    const design *d = &m->design;
    const int experts = d->experts ? d->experts : 1;
    const struct {
        enum ggml_type type;
        int columns, rows, count;
    } shapes[TENSORS] = {[EMBEDDINGS] = {d->down_type, WIDTH, d->vocabulary, 1},
                         [Q] = {d->type, WIDTH, WIDTH, 1},
                         [K] = {d->type, WIDTH, HEAD, 1},
                         [V] = {d->down_type, WIDTH, d->views ? 2 * HEAD : HEAD, 1},
                         [O] = {d->type, WIDTH, WIDTH, 1},
                         [ROUTER] = {GGML_TYPE_F32, WIDTH, experts, 1},
                         [GATE] = {d->type, WIDTH, HIDDEN, experts},
                         [UP] = {d->type, WIDTH, HIDDEN, experts},
                         [DOWN] = {d->down_type, HIDDEN, WIDTH, experts},
                         [LORA_A] = {GGML_TYPE_F32, WIDTH, RANK, experts},
                         [LORA_B] = {GGML_TYPE_F32, RANK, HIDDEN, experts}};
    for (int i = 0; i < TENSORS; i++)
        m->tensors[i] =
            ggml_new_tensor_3d(m->context, how == WIDENED ? GGML_TYPE_F32 : shapes[i].type,
                               shapes[i].columns, shapes[i].rows, shapes[i].count);
}

/* Rows repeat after a prime number of them, as quantising is slow in an unoptimised ggml. Their
 * variance keeps a product's outputs about as large as its inputs. */
static void *random_weights(const tensor *stored, enum ggml_type type, uint32_t seed) {
    enum { DISTINCT_ROWS = 61 };
    const int64_t columns = stored->ne[0];
    const size_t row_bytes = ggml_row_size(stored->type, columns);
    char *data = malloc(ggml_nbytes(stored));
    CHECK(data);
    for (int64_t row = 0; row < ggml_nrows(stored); row++) {
        char *to = data + row * row_bytes;
        float values[HIDDEN], blocks[HIDDEN];
        if (row >= DISTINCT_ROWS) {
            memcpy(to, to - DISTINCT_ROWS * row_bytes, row_bytes);
            continue;
        }
        for (int64_t i = 0; i < columns; i++) {
            seed = seed * 1664525 + 1013904223;
            values[i] = ((float)(seed >> 8) / (1 << 23) - 1) * sqrtf(3.0f / (float)columns);
        }
        ggml_quantize_chunk(type, values, blocks, 0, 1, columns, NULL);
        if (type == stored->type)
            memcpy(to, blocks, row_bytes);
        else
            ggml_get_type_traits(type)->to_float(blocks, (float *)to, columns);
    }
    return data;
}

static void map_tensors(model *m, ggml_backend_dev_t device, void *const *contents) {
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
    m->mapping = mmap(NULL, m->mapped_bytes, PROT_READ, MAP_SHARED, fileno(file), 0);
    CHECK(m->mapping != MAP_FAILED && fclose(file) == 0);
    m->buffer = ggml_backend_dev_buffer_from_host_ptr(device, m->mapping, m->mapped_bytes, 0);
    for (int i = 0; i < TENSORS; i++)
        CHECK(ggml_backend_tensor_alloc(m->buffer, m->tensors[i],
                                        (char *)m->mapping + offsets[i]) == GGML_STATUS_SUCCESS);
}

model load_model(const design *d, ggml_backend_dev_t device, loading how) {
    model m = {.design = *d, .context = new_context()}, narrow = m;
    declare_tensors(&m, how);
    declare_tensors(&narrow, COPIED);
    void *contents[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        contents[i] = random_weights(m.tensors[i], narrow.tensors[i]->type, 7919 * (i + 1));
    if (how == MAPPED) {
        map_tensors(&m, device, contents);
    } else {
        m.buffer = ggml_backend_buft_alloc_buffer_n(ggml_backend_dev_buffer_type(device), m.tensors,
                                                    TENSORS);
        for (int i = 0; i < TENSORS; i++)
            ggml_backend_tensor_set(m.tensors[i], contents[i], 0, ggml_nbytes(m.tensors[i]));
    }
    ggml_backend_buffer_set_usage(m.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (int i = 0; i < TENSORS; i++) free(contents[i]);
    return m;
}

void free_model(model *m) {
    ggml_backend_buffer_free(m->buffer);
    if (m->mapping) munmap(m->mapping, m->mapped_bytes);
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

static tensor *heads_of(const builder *b, tensor *weight, tensor *x) {
    return ggml_reshape_3d(b->c, ggml_mul_mat(b->c, weight, x), HEAD, weight->ne[1] / HEAD,
                           x->ne[1]);
}

static tensor *attention(const builder *b, tensor *x) {
    struct ggml_context *c = b->c;
    tensor *const *w = b->weights;
    tensor *values = w[V];
    if (b->design->views)
        values = ggml_view_2d(c, values, WIDTH, HEAD, 2 * values->nb[1], values->nb[1]);
    tensor *q = add_now(b, ggml_rope(c, heads_of(b, w[Q], x), b->positions, HEAD, 0));
    tensor *v = add_now(b, heads_of(b, values, x));
    tensor *k = add_now(b, ggml_rope(c, heads_of(b, w[K], x), b->positions, HEAD, 0));
    tensor *scores =
        ggml_mul_mat(c, ggml_permute(c, k, 0, 2, 1, 3), ggml_permute(c, q, 0, 2, 1, 3));
    tensor *mixed = ggml_mul_mat(c, ggml_cont(c, ggml_permute(c, v, 1, 2, 0, 3)),
                                 ggml_soft_max_ext(c, scores, NULL, 1 / sqrtf(HEAD), 0));
    mixed = ggml_cont_2d(c, ggml_permute(c, mixed, 0, 2, 1, 3), WIDTH, x->ne[1]);
    tensor *y = ggml_mul_mat(c, w[O], mixed);
    return b->design->views ? ggml_add(c, y, ggml_get_rows(c, w[O], b->positions)) : y;
}

static tensor *project(const builder *b, int weight, tensor *x, tensor *chosen) {
    return chosen ? ggml_mul_mat_id(b->c, b->weights[weight], x, chosen)
                  : ggml_mul_mat(b->c, b->weights[weight], x);
}

static tensor *ffn(const builder *b, tensor *x, tensor *chosen) {
    const enum ggml_glu_op op = b->design->glu;
    tensor *gate = project(b, GATE, x, chosen), *up = project(b, UP, x, chosen);
    if (b->design->lora)
        up = ggml_add(b->c, up, project(b, LORA_B, project(b, LORA_A, x, chosen), chosen));
    tensor *hidden = op == GGML_GLU_OP_SWIGLU_OAI     ? ggml_swiglu_oai(b->c, gate, up, 1.702f, 1)
                     : op == GGML_GLU_OP_SWIGLU_CLAMP ? ggml_swiglu_clamp(b->c, gate, up, 1)
                                                      : ggml_glu_split(b->c, gate, up, op);
    if (b->design->shows_hidden) ggml_set_output(hidden);
    return project(b, DOWN, hidden, chosen);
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
    each = add_now(b, ggml_mul(c, each, shares));
    tensor *places[8];
    CHECK(used >= 1 && used <= 8);
    for (int i = 0; i < used; i++)
        places[i] = add_now(b, ggml_view_2d(c, each, WIDTH, tokens, each->nb[2], i * each->nb[1]));
    tensor *sum = places[0];
    for (int i = 1; i < used; i++) sum = add_now(b, ggml_add(c, sum, places[i]));
    return used == 1 ? ggml_cont(c, sum) : sum;
}

static tensor *build_logits(const builder *b) {
    struct ggml_context *c = b->c;
    tensor *embedded = ggml_rms_norm(c, ggml_get_rows(c, b->weights[EMBEDDINGS], b->ids), 1e-6f);
    tensor *h = ggml_add(c, attention(b, embedded), embedded);
    tensor *x = add_now(b, ggml_rms_norm(c, h, 1e-6f));
    h = ggml_add(c, b->design->experts ? mixture(b, x, embedded) : ffn(b, x, NULL), h);
    return add_now(b, ggml_mul_mat(c, b->weights[EMBEDDINGS], ggml_rms_norm(c, h, 1e-6f)));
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
        ggml_backend_sched_new(backends, NULL, count, GGML_DEFAULT_GRAPH_SIZE, false, true);
    CHECK(ggml_backend_sched_alloc_graph(scheduler, b.graph));
    for (int32_t i = 0; i < tokens; i++) {
        const int32_t id = (37 * i + 5) % m->design.vocabulary;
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
