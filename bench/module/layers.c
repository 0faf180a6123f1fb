#include "layers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support.h"
#include "synthetic.h"

typedef struct ggml_tensor tensor;

enum { ACTIVE_EXPERTS = 8, MOST_LAYERS_IN_GRAPH = 16, NODES_IN_LAYER = 40 };

static ggml_backend_dev_t cpu(void) {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}
static size_t tensors_in_layer(struct shape shape) { return shape.form >= FFN ? 3 : 1; }

static struct ggml_context *new_context(size_t tensors, size_t graphs) {
    const size_t bytes = tensors * ggml_tensor_overhead() + graphs * ggml_graph_overhead();
    return ggml_init((struct ggml_init_params){.mem_size = bytes, .no_alloc = true});
}

/* Every third tensor of an FFN is a down projection. */
static tensor *new_weight(struct ggml_context *c, struct shape s, swiglu_type type, size_t index) {
    const bool is_down = index % tensors_in_layer(s) == 2;
    tensor *w = ggml_new_tensor_3d(c, (enum ggml_type)type, is_down ? s.rows : s.columns,
                                   is_down ? s.columns : s.rows, s.count);
    return ggml_set_name(w, "weight"); /* or a graph would give it a name that the loader did not */
}

struct weight_file write_weights(struct shape shape, swiglu_type type) {
    const swiglu_matrix matrix =
        synthetic_matrix(type, (size_t)shape.rows, (size_t)shape.columns, 1);
    const size_t bytes = ggml_row_size((enum ggml_type)type, shape.columns) * (size_t)shape.rows;
    struct weight_file w = {.shape = shape,
                            .type = type,
                            .tensor_bytes = bytes * (size_t)shape.count,
                            .file = tmpfile()};
    w.layers = 1 + ((size_t)shape.megabytes << 20) / (w.tensor_bytes * tensors_in_layer(shape));
    w.layers = smaller(w.layers, (size_t)MOST_GRAPHS * MOST_LAYERS_IN_GRAPH / 2);
    w.tensors = w.layers * tensors_in_layer(shape);
    for (size_t i = 0; i < w.tensors * (size_t)shape.count; i++)
        if (!w.file || fwrite(matrix.data, bytes, 1, w.file) != 1 || fflush(w.file) != 0)
            die("cannot write a temporary file");
    free_matrix(&matrix);
    return w;
}

static tensor *multiply(struct ggml_context *c, tensor *w, tensor *x, tensor *chosen) {
    return chosen ? ggml_mul_mat_id(c, w, x, chosen) : ggml_mul_mat(c, w, x);
}

static bool accepts(ggml_backend_buffer_type_t buffer_type, struct shape s, swiglu_type type,
                    size_t index) {
    struct ggml_context *c = new_context(4, 0);
    tensor *w = new_weight(c, s, type, index);
    tensor *x = ggml_new_tensor_3d(c, GGML_TYPE_F32, w->ne[0], 1, s.count);
    tensor *chosen =
        s.form >= MIXTURE ? ggml_new_tensor_2d(c, GGML_TYPE_I32, ACTIVE_EXPERTS, s.count) : NULL;
    w->buffer = ggml_backend_buft_alloc_buffer(buffer_type, 0);
    const bool answer = ggml_backend_dev_supports_op(cpu(), multiply(c, w, x, chosen));
    ggml_backend_buffer_free(w->buffer);
    ggml_free(c);
    return answer;
}

ggml_backend_buffer_type_t ask_for_repacking(struct shape shape, swiglu_type type) {
    ggml_backend_dev_get_extra_bufts_t list;
    void *address = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu()),
                                                      "ggml_backend_dev_get_extra_bufts");
    memcpy(&list, &address, sizeof list);
    for (ggml_backend_buffer_type_t *each = list(cpu()); *each; each++) {
        size_t accepted = 0;
        for (size_t i = 0; i < tensors_in_layer(shape); i++)
            accepted += accepts(*each, shape, type, i);
        if (accepted == tensors_in_layer(shape)) return *each;
    }
    return NULL;
}

void load_side(struct side *side, ggml_backend_buffer_type_t buffer_type) {
    const struct weight_file *w = side->source;
    const size_t bytes = w->tensors * w->tensor_bytes;
    side->mapping = mmap(NULL, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, fileno(w->file), 0);
    if (side->mapping == MAP_FAILED) die("cannot map a temporary file");
    side->weights = new_context(w->tensors, 0);
    for (size_t i = 0; i < w->tensors; i++) new_weight(side->weights, w->shape, w->type, i);
    side->buffer = buffer_type
                       ? ggml_backend_alloc_ctx_tensors_from_buft(side->weights, buffer_type)
                       : ggml_backend_dev_buffer_from_host_ptr(cpu(), side->mapping, bytes, bytes);
    if (!side->buffer) die("out of memory: ggml was refused %zu bytes", bytes);
    ggml_backend_buffer_set_usage(side->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    char *next = side->mapping;
    for (tensor *t = ggml_get_first_tensor(side->weights); t;
         t = ggml_get_next_tensor(side->weights, t)) {
        if (buffer_type)
            ggml_backend_tensor_set(t, next, 0, w->tensor_bytes);
        else
            ggml_backend_tensor_alloc(side->buffer, t, next);
        next += w->tensor_bytes;
    }
}

void unload_side(struct side *side) {
    ggml_backend_buffer_free(side->buffer);
    ggml_free(side->weights);
    munmap(side->mapping, side->source->tensors * side->source->tensor_bytes);
}

struct inputs {
    tensor *x, *chosen, *shares;
};

static tensor *build_layer(struct ggml_context *c, enum form form, tensor *const w[3],
                           struct inputs in) {
    tensor *x = ggml_scale(c, in.x, 1); /* an input of its own, as a model's layer has */
    if (form < FFN) return ggml_mul_mat(c, w[0], x);
    tensor *hidden =
        ggml_swiglu_split(c, multiply(c, w[0], x, in.chosen), multiply(c, w[1], x, in.chosen));
    tensor *y = multiply(c, w[2], hidden, in.chosen);
    if (form == EXPERTS_APART) ggml_set_output(hidden);
    if (form != MIXTURE) return y;
    tensor *each = ggml_mul(c, y, in.shares), *sum = NULL;
    for (size_t i = 0; i < ACTIVE_EXPERTS; i++) {
        tensor *one = ggml_view_2d(c, each, each->ne[0], each->ne[2], each->nb[2], i * each->nb[1]);
        sum = sum ? ggml_add(c, sum, one) : one;
    }
    return sum;
}

static tensor *new_input(struct ggml_context *c, enum ggml_type type, int a, int b, int d) {
    tensor *input = ggml_new_tensor_3d(c, type, a, b, d);
    ggml_set_input(input);
    ggml_set_output(input); /* so that it outlasts a run */
    return input;
}

static struct inputs new_inputs(struct ggml_context *c, struct shape s, int tokens) {
    if (s.form < MIXTURE)
        return (struct inputs){.x = new_input(c, GGML_TYPE_F32, s.columns, tokens, s.count)};
    return (struct inputs){.x = new_input(c, GGML_TYPE_F32, s.columns, 1, tokens),
                           .chosen = new_input(c, GGML_TYPE_I32, ACTIVE_EXPERTS, tokens, 1),
                           .shares = new_input(c, GGML_TYPE_F32, 1, ACTIVE_EXPERTS, tokens)};
}

/* Each graph's tokens choose other experts than the graph before. */
static void fill_inputs(struct inputs in, int experts, uint64_t seed) {
    fill_random((size_t)ggml_nelements(in.x), in.x->data, 1, 1);
    for (int64_t slot = 0; in.chosen && slot < ggml_nelements(in.chosen); slot++) {
        const uint64_t spread = (uint64_t)experts / ACTIVE_EXPERTS;
        ((int32_t *)in.chosen->data)[slot] =
            (int32_t)((uint64_t)slot % ACTIVE_EXPERTS * spread + next_random(&seed) % spread);
        if (in.shares->data) ((float *)in.shares->data)[slot] = 1.0f / ACTIVE_EXPERTS;
    }
}

/* A graph holds enough layers to hide its own start. */
static size_t layers_in_graph(const struct weight_file *w) {
    const size_t weights =
        (size_t)w->shape.columns * (size_t)w->shape.rows * (size_t)w->shape.count;
    return smaller(smaller(1 + (4 << 20) / weights, MOST_LAYERS_IN_GRAPH), w->layers);
}

void build_graphs(struct side *side, int tokens) {
    const struct weight_file *w = side->source;
    const size_t layers = layers_in_graph(w);
    side->graph_count = w->shape.form >= MIXTURE ? 4 * w->layers : w->layers / layers;
    side->graph_count = smaller(side->graph_count, MOST_GRAPHS);
    struct ggml_context *c = side->nodes =
        new_context(side->graph_count * layers * NODES_IN_LAYER, side->graph_count);
    tensor *next = NULL;
    for (size_t i = 0; i < side->graph_count; i++) {
        const struct inputs in = new_inputs(c, w->shape, tokens);
        tensor *y = NULL;
        side->graphs[i] = ggml_new_graph(c);
        for (size_t layer = 0; layer < layers; layer++) {
            tensor *own[3] = {0};
            for (size_t m = 0; m < tensors_in_layer(w->shape); m++) {
                own[m] = next ? next : ggml_get_first_tensor(side->weights);
                next = ggml_get_next_tensor(side->weights, own[m]);
            }
            y = ggml_scale(c, build_layer(c, w->shape.form, own, in), 1);
            ggml_build_forward_expand(side->graphs[i], y);
        }
        side->memory[i] = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
        if (!ggml_gallocr_alloc_graph(side->memory[i], side->graphs[i]))
            die("out of memory for a graph");
        fill_inputs(in, w->shape.count, i);
    }
    side->runs = 0;
}

void free_graphs(struct side *side) {
    for (size_t i = 0; i < side->graph_count; i++) ggml_gallocr_free(side->memory[i]);
    ggml_free(side->nodes);
}

void run_side(void *state) {
    struct side *side = state;
    if (ggml_backend_graph_compute(side->backend, side->graphs[side->runs++ % side->graph_count]) !=
        GGML_STATUS_SUCCESS)
        die("a graph failed");
}
