#include "hooks.h"

#include <stdlib.h>

#include "choices.h"
#include "graph.h"
#include "lock.h"
#include "models.h"
#include "neighbours.h"

static struct {
    backend *(*start)(device *, const char *);
    buffer *(*wrap_memory)(device *, void *, size_t, size_t);
    buffer *(*allocate)(buffer_type *, size_t);
    bool (*supports)(device *, const tensor *);
} theirs;

/* ---- Loading a model ---- */

/* A loader asks whether a weight could be multiplied in each kind of buffer in turn, ggml's
 * repacking ones first. It does so with an empty buffer and no data. */
static bool is_loaders_question(const tensor *node) {
    const tensor *w = node->src[0];
    return is_product(node) && !w->data && w->buffer && !w->view_src && !lies_in(w, USAGE_WEIGHTS);
}

/* To claim a weight, we refuse its repacking. The loader then leaves it as the file has it. */
static bool supports(device *d, const tensor *node) {
    if (!theirs.supports(d, node)) return false;
    if (!is_loaders_question(node)) return true;
    const bool claims = !is_in_plain_memory(node->src[0]) && should_claim(node);
    note_weight(node->src[0], claims);
    return !claims;
}

static buffer *wrap_memory(device *d, void *memory, size_t bytes, size_t largest_tensor) {
    buffer *b = theirs.wrap_memory(d, memory, bytes, largest_tensor);
    if (b) note_buffer(b, is_mapped_file(memory, bytes));
    return b;
}

static buffer *allocate(buffer_type *type, size_t bytes) {
    buffer *b = theirs.allocate(type, bytes);
    if (b) note_buffer(b, false);
    return b;
}

/* ---- Back ends, of which each of llama.cpp's contexts has one ---- */

static atomic_bool locked;
static map runners;

static int compute(backend *b, graph *g) {
    lock(&locked);
    runner *r = map_get(&runners, (uintptr_t)b);
    unlock(&locked);
    return run_graph(r, g);
}

static void free_backend(backend *b) {
    lock(&locked);
    runner *r = map_remove(&runners, (uintptr_t)b);
    unlock(&locked);
    r->free(b);
    close_runner(r);
}

static backend *start(device *d, const char *params) {
    note_end_of_loading();
    backend *b = theirs.start(d, params);
    runner *r = b ? calloc(1, sizeof *r) : NULL;
    if (!r) return b;
    r->backend = b;
    lock(&locked);
    const bool is_listed = map_put(&runners, (uintptr_t)b, r);
    wrap_neighbours(); /* which may have been loaded after us */
    unlock(&locked);
    if (!is_listed) {
        free(r);
        return b;
    }
    WRAP(b, word_for.compute, compute, r->compute);
    WRAP(b, word_for.free, free_backend, r->free);
    return b;
}

void enter_cpu_device(device *cpu) {
    prepare_nodes();
    WRAP(cpu, word_for.start, start, theirs.start);
    WRAP(cpu, word_for.wrap_memory, wrap_memory, theirs.wrap_memory);
    WRAP(cpu, word_for.supports, supports, theirs.supports);
    WRAP(ggml.backend_cpu_buffer_type(), word_for.allocate, allocate, theirs.allocate);
}
