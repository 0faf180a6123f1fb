#include "probe.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "system.h"
#include "tensors.h"

struct imports ggml;
struct word_numbers word_for;
int32_t compute_flag;

static _Alignas(64) char arena[1 << 14];

static context *open_arena(void) {
    return ggml.init(
        (context_params){.mem_size = sizeof arena, .mem_buffer = arena, .no_alloc = true});
}

static bool is_in_arena(const void *p) { return (uintptr_t)p - (uintptr_t)arena < sizeof arena; }

/* ---- Which word does a function call? It is given an object whose words each note theirs. */

static int last_called = -1;

static void *note_call(int index) {
    last_called = index;
    return NULL;
}

/* clang-format off */
#define EIGHT(X, i) X(i, 0) X(i, 1) X(i, 2) X(i, 3) X(i, 4) X(i, 5) X(i, 6) X(i, 7)
#define EACH_WORD(X) EIGHT(X, 0) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5)
#define TRACER(i, j) static void *tracer_##i##j(void) { return note_call(8 * (i) + (j)); }
#define ENTRY(i, j) (word)tracer_##i##j,
EACH_WORD(TRACER)
/* clang-format on */
static word tracers[MOST_WORDS] = {EACH_WORD(ENTRY)};

/* Gives the word that was last called, or -1, and forgets it. */
static int take_called(void) {
    const int index = last_called;
    last_called = -1;
    return index;
}

#define FIND_CALLED(name, call)                                                                    \
    do {                                                                                           \
        (void)(call);                                                                              \
        if ((word_for.name = take_called()) < 0) return false;                                     \
    } while (0)

static bool find_words(void) {
    void *object = tracers;
    FIND_CALLED(compute, ggml.backend_graph_compute_async(object, NULL));
    FIND_CALLED(free, ggml.backend_free(object));
    FIND_CALLED(start, ggml.backend_dev_init(object, NULL));
    FIND_CALLED(wrap_memory, ggml.backend_dev_buffer_from_host_ptr(object, arena, 64, 64));
    FIND_CALLED(supports, ggml.backend_dev_supports_op(object, (void *)arena));
    FIND_CALLED(offload, ggml.backend_dev_offload_op(object, (void *)arena));
    FIND_CALLED(allocate, ggml.backend_buft_alloc_buffer(object, 64));
    FIND_CALLED(registry_name, ggml.backend_reg_name(object));
    FIND_CALLED(device_count, ggml.backend_reg_dev_count(object));
    return true;
}

/* ---- Structs. Each check makes the next one safe. ---- */

static bool buffers_match(tensor *t) {
    buffer *b = ggml.backend_cpu_buffer_from_ptr(arena, sizeof arena);
    if (!b) return false;
    const bool holds = ggml.backend_tensor_alloc(b, t, arena + 64) == STATUS_SUCCESS &&
                       t->buffer == b && t->data == arena + 64;
    word *frees = (word *)b;
    if (!*frees) *frees = tracers[0];
    ggml.backend_buffer_free(b);
    return take_called() == 0 && holds;
}

static bool attention_matches(context *c) {
    tensor *q = ggml.new_tensor_2d(c, TYPE_F32, 8, 1), *k = ggml.new_tensor_2d(c, SWIGLU_F16, 8, 4);
    tensor *v = ggml.new_tensor_2d(c, SWIGLU_F16, 6, 4),
           *mask = ggml.new_tensor_2d(c, SWIGLU_F16, 4, 64);
    tensor *sinks = ggml.new_tensor_2d(c, TYPE_F32, 1, 1),
           *y = ggml.flash_attn_ext(c, q, k, v, mask, 2, 3, 5);
    ggml.flash_attn_ext_add_sinks(y, sinks);
    return y->src[QUERIES] == q && y->src[KEYS] == k && y->src[VALUES] == v &&
           y->src[MASK] == mask && y->src[SINKS] == sinks && float_param(y, SCORE_SCALE) == 2 &&
           float_param(y, ALIBI_BIAS) == 3 && float_param(y, SOFT_CAP) == 5;
}

static const char *probe_structs(context *c) {
    tensor *w = ggml.new_tensor_2d(c, SWIGLU_F16, 8, 6), *x = ggml.new_tensor_2d(c, TYPE_F32, 8, 3);
    tensor *y = ggml.mul_mat(c, w, x), *view = ggml.view_1d(c, y, 2, 12);
    tensor *swapped = ggml.swiglu_swapped(c, y), *glu = ggml.swiglu_oai(c, y, y, 1.5f, 7);
    ggml.set_input(x);
    ggml.set_output(view);
    if (ggml.tensor_overhead() > TENSOR_ROOM || w->type != SWIGLU_F16 || w->ne[1] != 6 ||
        w->nb[3] != 96 || y->src[0] != w || y->src[1] != x || view->view_src != y ||
        view->view_offs != 12 || x->flags != FLAG_INPUT || view->flags != FLAG_OUTPUT ||
        swapped->op_params[GLU_SWAPPED] != 1 || float_param(glu, GLU_BETA) != 1.5f ||
        float_param(glu, GLU_LIMIT) != 7 || w->op != 0 || operation_of(w) != OP_NONE ||
        operation_of(y) != OP_MUL_MAT)
        return "lays out its tensors in another way";
    if (!attention_matches(c)) return "describes its attention in another way";
    if (!buffers_match(w)) return "lays out its buffers in another way";

    graph *g = ggml.new_graph_custom(c, 8, false);
    ggml.build_forward_expand(g, glu);
    compute_flag = glu->flags;
    if (g->n_nodes != 2 || g->nodes != ggml.graph_nodes(g) || !is_in_arena(g->use_counts) ||
        !is_in_arena(g->taken) || !is_in_arena(g->keys) || g->places < 8 || g->places > 64 ||
        use_count(g, y) != 2 || use_count(g, x) != 1 || use_count(g, glu) != 0)
        return "lays out its graphs in another way";
    return NULL;
}

const char *probe_ggml(void *caller) {
#define IMPORT_ENTRY(result, name, parameters) {"exports no ggml_" #name, &ggml.name},
    static const struct {
        const char *complaint;
        void *field;
    } entries[] = {IMPORTS(IMPORT_ENTRY)};
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        void *symbol = find_symbol(caller, strstr(entries[i].complaint, "ggml_"));
        if (!symbol) return entries[i].complaint;
        memcpy(entries[i].field, &symbol, sizeof symbol);
    }
    context *c = open_arena();
    const char *complaint = probe_structs(c);
    ggml.free(c);
    return complaint || find_words() ? complaint : "calls its back ends in another way";
}

bool sees_probed_ggml(void *caller) {
    void *symbol = find_symbol(caller, "ggml_init");
    return memcmp(&symbol, &ggml.init, sizeof symbol) == 0;
}

void make_custom_node(node_callback callback, whole_tensor *node) {
    context *c = open_arena();
    memcpy(node, ggml.custom_4d(c, TYPE_F32, 1, 1, 1, 1, NULL, 0, callback, ALL_THREADS, NULL),
           sizeof *node);
    node->head.flags = compute_flag;
    ggml.free(c);
}

/* ---- Numbers. ggml can name only those that exist, so each is asked for when it first turns up.
 * An answer is kept plus 1. ---- */

enum { MOST_NUMBERS = 256 };

operation operation_of(const tensor *node) {
    static const char *const names[OP_OTHER] = {
        "NONE",       "VIEW",     "RESHAPE", "PERMUTE", "TRANSPOSE",     "MUL_MAT",
        "MUL_MAT_ID", "ADD",      "ADD_ID",  "MUL",     "SQR",           "UNARY",
        "GLU",        "GET_ROWS", "REPEAT",  "CONT",    "FLASH_ATTN_EXT"};
    static atomic_uchar known[MOST_NUMBERS];
    if (node->op >= MOST_NUMBERS) return OP_OTHER;
    if (!known[node->op]) {
        operation op = OP_NONE;
        while (op < OP_OTHER && strcmp(names[op], ggml.op_name(node->op)) != 0) op++;
        known[node->op] = op + 1;
    }
    return known[node->op] - 1;
}

/* A fork of ggml may give a type's number another meaning. */
bool has_our_type(const tensor *t) {
    static atomic_uchar known[MOST_NUMBERS];
    if (t->type >= MOST_NUMBERS) return false;
    if (!known[t->type]) {
        const swiglu_type_info ours = swiglu_describe_type((swiglu_type)t->type);
        const char *name = ggml.type_name(t->type);
        bool same = ours.supported && ours.block_length == (size_t)ggml.blck_size(t->type) &&
                    ours.block_bytes == ggml.type_size(t->type);
        for (size_t i = 0; same && (name[i] || ours.name[i]); i++)
            same = toupper(name[i]) == toupper(ours.name[i]);
        known[t->type] = same + 1;
    }
    return known[t->type] - 1;
}

int use_count(const graph *g, const tensor *node) {
    for (size_t i = 0; g->use_counts && i < g->places; i++) {
        const size_t place = (((uintptr_t)node >> 4) + i) % g->places;
        if (!(g->taken[place / 32] >> place % 32 & 1)) break;
        if (g->keys[place] == node) return g->use_counts[place];
    }
    return -1;
}

void log_line(unsigned level, const char *format, ...) {
    char text[400], line[sizeof "swiglu: \n" + sizeof text];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    snprintf(line, sizeof line, "swiglu: %s\n", text);
    log_callback callback;
    void *user_data;
    ggml.log_get(&callback, &user_data);
    callback(level, line, user_data);
}
