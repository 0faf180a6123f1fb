#include "weights.h"

#include <pthread.h>

#include "messages.h"
#include "pages.h"

/* What we know of one tensor. Its `extra` points here. */
typedef struct weight {
    pthread_mutex_t lock;
    bool original_wanted, original_lost;
    bool settled; /* it is packed, or will not be */
    swiglu_linear **packed;
    slab *home;
    struct weight *next;
} weight;

typedef struct weight_buffer {
    void *memory;
    enum { OWN_MEMORY, MAPPED_FILE, PROGRAMS_MEMORY } kind;
    weight *weights;
} weight_buffer;

#define ORIGINAL_LOST                                                                              \
    "the original bytes of %s were freed when it was packed. Load the model with mmap, or "        \
    "without this back end"

bool is_in_weights(const struct ggml_tensor *tensor) {
    const struct ggml_backend_buffer *buffer = root_of(tensor)->buffer;
    return buffer && buffer->buft == &weights_buffer_type;
}

static weight *weight_of(const struct ggml_tensor *tensor) {
    return is_in_weights(tensor) ? root_of(tensor)->extra : NULL;
}

bool keep_original(const struct ggml_tensor *tensor) {
    weight *w = weight_of(tensor);
    if (!w) return true;
    pthread_mutex_lock(&w->lock);
    w->original_wanted = true;
    const bool lost = w->original_lost;
    pthread_mutex_unlock(&w->lock);
    return !lost;
}

bool require_original(const struct ggml_tensor *tensor) {
    if (keep_original(tensor)) return true;
    log_line(GGML_LOG_LEVEL_ERROR, ORIGINAL_LOST, root_of(tensor)->name);
    return false;
}

/* The linear layers live in the slab, and need no destroying. */
static void forget_packed(weight *w) {
    free(w->packed);
    leave_slab(w->home);
    w->packed = NULL;
    w->home = NULL;
    w->settled = w->original_lost = false;
}

void discard_packed(const struct ggml_tensor *tensor) {
    weight *w = weight_of(tensor);
    if (w) forget_packed(w);
}

/* ---- Packing ---- */

/* A piece is in memory twice while it is packed, and a vocabulary can be a quarter of a model. */
static matrices cut_into_pieces(const struct ggml_tensor *tensor) {
    enum { TALLEST_WHOLE = 32768, ROW_MULTIPLE = 64 };
    const size_t rows = (size_t)tensor->ne[1];
    if (rows <= TALLEST_WHOLE) return (matrices){tensor, NULL, 1, rows};
    const size_t piece_rows = GGML_PAD((rows + MOST_PIECES - 1) / MOST_PIECES, ROW_MULTIPLE);
    return (matrices){tensor, NULL, (rows + piece_rows - 1) / piece_rows, piece_rows};
}

size_t rows_in_piece(const matrices *all, size_t piece) {
    return MIN(all->piece_rows, (size_t)all->tensor->ne[1] - piece * all->piece_rows);
}

swiglu_matrix matrix_at(const matrices *all, size_t index, size_t piece) {
    if (all->packed) return (swiglu_matrix){.packed = all->packed[index * all->pieces + piece]};
    const struct ggml_tensor *t = all->tensor;
    const size_t offset = index / (size_t)t->ne[2] * t->nb[3] +
                          index % (size_t)t->ne[2] * t->nb[2] + piece * all->piece_rows * t->nb[1];
    return (swiglu_matrix){.data = (const char *)t->data + offset,
                           .type = (swiglu_type)t->type,
                           .row_stride_bytes = t->ne[1] > 1 ? t->nb[1] : 0};
}

/* Every piece of every matrix of a tensor has the same room in `memory`. Compressed pieces take
 * less, so each share's lie end to end: a gap smaller than a huge page would stay resident. */
typedef struct packing {
    const matrices *original;
    swiglu_linear_desc common;
    char *memory, *end; /* `end` follows the last piece */
    size_t room, count, shares;
    swiglu_linear **packed;
    bool drops_original;
} packing;

static void pack_share(void *arg, size_t share) {
    packing *job = arg;
    const matrices *original = job->original;
    const size_t first = job->count * share / job->shares;
    const size_t end = job->count * (share + 1) / job->shares;
    char *next = job->memory + first * job->room;
    for (size_t i = first; i < end; i++) {
        swiglu_linear_desc desc = job->common;
        desc.d_out = rows_in_piece(original, i % original->pieces);
        desc.weight = matrix_at(original, i / original->pieces, i % original->pieces);
        desc.memory = next;
        desc.memory_bytes = job->room;
        /* The size query has accepted this description, and nothing is allocated. */
        size_t used;
        if (swiglu_linear_create(&desc, &job->packed[i]) != SWIGLU_OK ||
            swiglu_linear_used_bytes(job->packed[i], &used) != SWIGLU_OK)
            GGML_ABORT("swiglu: %s", swiglu_last_error());
        next += used;
        if (job->drops_original)
            drop_pages((void *)desc.weight.data, desc.d_out * original->tensor->nb[1]);
    }
    if (share + 1 == job->shares) job->end = next;
}

/* Without memory for it, the tensor stays as it is. */
static void pack(weight *w, const matrices *original, bool drops_original, workers *team) {
    const struct ggml_tensor *t = original->tensor;
    const size_t experts = (size_t)(t->ne[2] * t->ne[3]);
    packing job = {.original = original,
                   .common = {.d_in = (size_t)t->ne[0],
                              .d_out = original->piece_rows,
                              .weight = matrix_at(original, 0, 0),
                              .pack = true,
                              .threads = 1},
                   .count = experts * original->pieces,
                   .shares = 1,
                   .drops_original = drops_original};
    if (swiglu_linear_bytes(&job.common, &job.room) != SWIGLU_OK) return;
    job.memory = take_from_slab(job.count * job.room, &w->home);
    job.packed = w->packed = calloc(job.count, sizeof(swiglu_linear *));
    if (!job.memory || !job.packed) {
        forget_packed(w);
        return;
    }
    /* Threads that shared a small expert would all wait for the same new huge page. */
    if (experts >= (size_t)team->count) {
        job.shares = (size_t)team->count;
        run_on_workers(team, job.shares, pack_share, &job);
    } else {
        job.common.threads = team->count;
        job.common.parallel_for = run_on_workers;
        job.common.pool = team;
        pack_share(&job, 0);
    }
    return_to_slab(w->home, job.end, job.memory + job.count * job.room);
    if (drops_original) drop_pages(t->data, ggml.nbytes(t));
}

static void settle(weight *w, const matrices *original, workers *team) {
    const struct ggml_backend_buffer *buffer = original->tensor->buffer;
    const weight_buffer *contents = buffer->context;
    const bool is_only_copy =
        contents->kind == OWN_MEMORY && buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    /* A program may change its own memory unseen, and a model's weights are never held twice. */
    if (contents->kind != PROGRAMS_MEMORY && !(is_only_copy && w->original_wanted) &&
        ggml.is_contiguous(original->tensor))
        pack(w, original, is_only_copy || contents->kind == MAPPED_FILE, team);
    w->original_lost = is_only_copy && w->packed;
    w->settled = true;
}

bool open_matrices(const struct ggml_tensor *tensor, workers *team, matrices *opened) {
    *opened = cut_into_pieces(tensor);
    weight *w = weight_of(tensor);
    if (!w || tensor->view_src) return require_original(tensor);
    pthread_mutex_lock(&w->lock);
    if (!w->settled) settle(w, opened, team);
    opened->packed = w->packed;
    pthread_mutex_unlock(&w->lock);
    return true;
}

/* ---- The buffer ---- */

static void forget_tensors(ggml_backend_buffer_t buffer) {
    weight_buffer *contents = buffer->context;
    for (weight *w; (w = contents->weights); free(w)) {
        contents->weights = w->next;
        forget_packed(w);
        pthread_mutex_destroy(&w->lock);
    }
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    weight_buffer *contents = buffer->context;
    forget_tensors(buffer);
    if (contents->kind == OWN_MEMORY) unmap_pages(contents->memory, buffer->size);
    free(contents);
}

static void *base_of(ggml_backend_buffer_t buffer) {
    return ((weight_buffer *)buffer->context)->memory;
}

static enum ggml_status add_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    if (tensor->view_src) return GGML_STATUS_SUCCESS;
    weight_buffer *contents = buffer->context;
    weight *w = malloc(sizeof *w);
    if (!w) return GGML_STATUS_ALLOC_FAILED;
    *w = (weight){.next = contents->weights};
    pthread_mutex_init(&w->lock, NULL);
    tensor->extra = contents->weights = w;
    return GGML_STATUS_SUCCESS;
}

/* ggml's reads and writes have no way to report a failure. */
static void insist_on_original(const struct ggml_tensor *tensor, bool is_there) {
    if (!is_there) GGML_ABORT("swiglu: " ORIGINAL_LOST, root_of(tensor)->name);
}

static void write_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                         size_t offset, size_t size) {
    (void)buffer;
    const weight *w = weight_of(tensor);
    insist_on_original(tensor, !w || !w->original_lost || size == ggml.nbytes(root_of(tensor)));
    discard_packed(tensor);
    memcpy((char *)tensor->data + offset, data, size);
}

static void read_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data,
                        size_t offset, size_t size) {
    (void)buffer;
    insist_on_original(tensor, keep_original(tensor));
    memcpy(data, (const char *)tensor->data + offset, size);
}

static void clear_buffer(ggml_backend_buffer_t buffer, uint8_t value) {
    weight_buffer *contents = buffer->context;
    for (weight *w = contents->weights; w; w = w->next) forget_packed(w);
    memset(contents->memory, value, buffer->size);
}

static ggml_backend_buffer_t new_buffer(weight_buffer contents, size_t size) {
    static const struct ggml_backend_buffer_i functions = {.free_buffer = free_buffer,
                                                           .get_base = base_of,
                                                           .init_tensor = add_tensor,
                                                           .set_tensor = write_tensor,
                                                           .get_tensor = read_tensor,
                                                           .clear = clear_buffer,
                                                           .reset = forget_tensors};
    weight_buffer *kept = malloc(sizeof *kept);
    if (!kept) return NULL;
    *kept = contents;
    return ggml.backend_buffer_init(&weights_buffer_type, functions, kept, size);
}

ggml_backend_buffer_t wrap_weights(void *memory, size_t size) {
    const bool is_file = is_mapped_file(memory, size);
    return new_buffer((weight_buffer){memory, is_file ? MAPPED_FILE : PROGRAMS_MEMORY, NULL}, size);
}

static ggml_backend_buffer_t allocate_buffer(ggml_backend_buffer_type_t type, size_t size) {
    (void)type;
    void *memory = map_pages(size);
    if (!memory) return NULL;
    ggml_backend_buffer_t buffer = new_buffer((weight_buffer){memory, OWN_MEMORY, NULL}, size);
    if (!buffer) unmap_pages(memory, size);
    return buffer;
}

static const char *type_name(ggml_backend_buffer_type_t type) {
    return (void)type, "SWIGLU_Weights";
}

size_t buffer_alignment(ggml_backend_buffer_type_t type) { return (void)type, 64; }

struct ggml_backend_buffer_type weights_buffer_type = {
    .iface = {
        .get_name = type_name, .alloc_buffer = allocate_buffer, .get_alignment = buffer_alignment}};
