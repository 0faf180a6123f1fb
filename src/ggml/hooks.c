#include "hooks.h"

#include <stdlib.h>

#include "graph.h"

#define NAME "SWIGLU"

/* Puts a function in an object's slot, and keeps the one that was there. */
#define WRAP(object, slot, ours, theirs)                                                           \
    ((theirs) = (__typeof__(theirs))((word *)(object))[slots.slot],                                \
     ((word *)(object))[slots.slot] = (word)(ours))

static settings user;
static word named_device[MOST_WORDS], named_registry[MOST_WORDS];

static struct {
    backend *(*start)(device *, const char *);
    buffer *(*wrap_memory)(device *, void *, size_t, size_t);
    bool (*supports)(device *, const tensor *);
    bool (*blas_supports)(device *, const tensor *);
    void (*properties)(device *, device_properties *);
    void *(*procedure)(registry *, const char *);
    registry *registry;
} theirs;

static scope user_scope(void) { return user.exact ? ALL_WEIGHTS : WHERE_FASTER; }

/* Whether there is a GPU or, given a node, one that would ask for it. */
static bool has_gpu(const tensor *node) {
    for (size_t i = 0; i < ggml.backend_dev_count(); i++) {
        device *d = ggml.backend_dev_get(i);
        if (ggml.backend_dev_type(d) != DEVICE_CPU && ggml.backend_dev_type(d) != DEVICE_ACCEL &&
            (!node || ggml.backend_dev_offload_op(d, node)))
            return true;
    }
    return false;
}

/* ---- Loading a model ---- */

/* A loader asks for ggml's repacking buffers only if it may repack, and then maps its file. The
 * answer holds until the thread starts a back end, to run that model. */
static _Thread_local bool may_repack;

static void *procedure(registry *r, const char *name) {
    may_repack |= strcmp(name, "ggml_backend_dev_get_extra_bufts") == 0;
    return theirs.procedure(r, name);
}

static buffer *wrap_memory(device *d, void *memory, size_t bytes, size_t largest_tensor) {
    buffer *b = theirs.wrap_memory(d, memory, bytes, largest_tensor);
    const char *objection = user.pack == PACK_ALWAYS                   ? NULL
                            : has_gpu(NULL)                            ? "a GPU may read them too"
                            : !may_repack && d != (void *)named_device ? "repacking is turned off"
                                                                       : NULL;
    if (b && user.pack != PACK_NEVER)
        watch_buffer(b, memory, bytes, user.pack == PACK_ALWAYS, objection);
    return b;
}

/* A loader tries each repacking buffer on an empty weight, and we refuse those that we want as the
 * file has them. Only x86's plain repacking has been measured against us. And a GPU cannot read a
 * repacked weight, so beside one a refusal would change its work. */
static bool supports(device *d, const tensor *node) {
    const operation op = operation_of(node);
    const tensor *w = node->src[0];
    if ((op != OP_MUL_MAT && op != OP_MUL_MAT_ID) || w->data || !w->buffer || !has_our_type(w) ||
        ggml.backend_buffer_get_usage(w->buffer) == USAGE_WEIGHTS ||
        ggml.backend_buffer_is_host(w->buffer) ||
        ggml.backend_buft_get_device(ggml.backend_buffer_get_type(w->buffer)) != d)
        return theirs.supports(d, node);
    const bool we_are_faster = strncmp(swiglu_isa(), "avx", 3) == 0 && !is_narrow(w) &&
                               strcmp(ggml.backend_buffer_name(w->buffer), "CPU_REPACK") == 0;
    const bool wanted =
        user.pack == PACK_ALWAYS || ((user.exact || we_are_faster) && !has_gpu(NULL));
    return !wanted && theirs.supports(d, node);
}

/* ggml's BLAS device would take every long batch first. It keeps what would go to a GPU instead. */
static bool blas_supports(device *d, const tensor *node) {
    return theirs.blas_supports(d, node) && (!is_our_product(node, user_scope()) || has_gpu(node));
}

/* ---- Back ends, of which each of llama.cpp's contexts has one ---- */

static atomic_bool locked;
static runner *runners;

static runner *find_runner(const backend *b, bool removes) {
    lock(&locked);
    runner **link = &runners;
    while ((*link)->backend != b) link = &(*link)->next;
    runner *r = *link;
    if (removes) *link = r->next;
    unlock(&locked);
    return r;
}

static int compute(backend *b, graph *g) { return run_graph(find_runner(b, false), g); }

static void free_backend(backend *b) {
    runner *r = find_runner(b, true);
    r->free(b);
    close_runner(r);
}

static const char *our_name(void *object) { return (void)object, NAME; }

static void put_pointer(void *object, int slot, const void *pointer) {
    memcpy((word *)object + slot, &pointer, sizeof pointer);
}

static backend *start(device *d, const char *params) {
    may_repack = false;
    backend *b = theirs.start(d, params);
    runner *r = b ? calloc(1, sizeof *r) : NULL;
    if (!r) return b;
    r->backend = b, r->resources.exact = user.exact;
    r->taken = d == (void *)named_device ? ALL_CONSTANTS : user_scope();
    WRAP(b, compute, compute, r->compute);
    WRAP(b, free, free_backend, r->free);
    if (r->taken == ALL_CONSTANTS) {
        ((word *)b)[slots.backend_name] = (word)our_name;
        put_pointer(b, slots.backend_device, d);
    }
    device *blas = ggml.backend_dev_by_name("BLAS"); /* which may have been loaded after us */
    lock(&locked);
    if (blas && !theirs.blas_supports) WRAP(blas, supports, blas_supports, theirs.blas_supports);
    r->next = runners, runners = r;
    unlock(&locked);
    return b;
}

/* ---- A second CPU device, for programs that ask for ours by name. Others use only the first. */

static void named_properties(device *d, device_properties *properties) {
    theirs.properties(d, properties);
    put_pointer(properties, 0, NAME);
}

static size_t device_count(registry *r) { return (void)r, 1; }
static device *device_at(registry *r, size_t i) { return (void)r, (void)i, (void *)named_device; }

static void *named_procedure(registry *r, const char *name) {
    return (void)r, strstr(name, "_set_") ? theirs.procedure(theirs.registry, name) : NULL;
}

registry *enter_cpu_device(device *cpu, settings chosen) {
    user = chosen;
    prepare_nodes();
    theirs.registry = ggml.backend_dev_backend_reg(cpu);
    WRAP(theirs.registry, procedure, procedure, theirs.procedure);
    WRAP(cpu, start, start, theirs.start);
    WRAP(cpu, wrap_memory, wrap_memory, theirs.wrap_memory);
    WRAP(cpu, supports, supports, theirs.supports);

    /* A device ends with its registry and its context. */
    memcpy(named_device, cpu, ((size_t)slots.device_registry + 2) * sizeof(word));
    named_device[slots.device_name] = named_registry[slots.registry_name] = (word)our_name;
    WRAP(named_device, properties, named_properties, theirs.properties);
    put_pointer(named_device, slots.device_registry, named_registry);
    memcpy(named_registry, theirs.registry, sizeof(int));
    named_registry[slots.device_count] = (word)device_count;
    named_registry[slots.device_at] = (word)device_at;
    named_registry[slots.procedure] = (word)named_procedure;
    return (registry *)named_registry;
}
