/* The tables through which ggml sees the back end: one registry, with one device. */
#include "device.h"

#include "claims.h"
#include "graph.h"
#include "messages.h"
#include "weights.h"

#define NAME "SWIGLU"

static bool exact_activations;
static struct ggml_backend_device device;

/* ---- The device's own buffer type ---- */

static const char *buffer_type_name(ggml_backend_buffer_type_t type) { return (void)type, NAME; }
static bool is_host(ggml_backend_buffer_type_t type) { return (void)type, true; }

/* Results live in plain memory, so that nothing is copied between ggml's nodes and ours. */
static ggml_backend_buffer_t allocate_results(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer =
        ggml.backend_buft_alloc_buffer(ggml.backend_cpu_buffer_type(), size);
    if (buffer) buffer->buft = type;
    return buffer;
}

static ggml_backend_buffer_t allocate_tensors(ggml_backend_buffer_type_t type,
                                              struct ggml_tensor **tensors, int count) {
    (void)type;
    return ggml.backend_buft_alloc_buffer_n(&weights_buffer_type, tensors, count);
}

static struct ggml_backend_buffer_type buffer_type = {.iface = {.get_name = buffer_type_name,
                                                                .alloc_buffer = allocate_results,
                                                                .alloc_buffer_n = allocate_tensors,
                                                                .get_alignment = buffer_alignment,
                                                                .is_host = is_host},
                                                      .device = &device};

/* ---- A back end, of which each of llama.cpp's contexts has one ---- */

static const char *backend_name(ggml_backend_t backend) { return (void)backend, NAME; }

static void free_backend(ggml_backend_t backend) {
    runner *r = backend->context;
    log_line(GGML_LOG_LEVEL_DEBUG,
             "ran %zu single products, %zu groups of products, %zu FFNs and %zu mixtures",
             r->ran.products, r->ran.groups, r->ran.ffns, r->ran.mixtures);
    close_workers(&r->workers);
    free(r->workspace.memory);
    free(r->staging.memory);
    free(r);
    free(backend);
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    return run_graph(backend->context, graph);
}

static void optimize(ggml_backend_t backend, struct ggml_cgraph *graph,
                     struct ggml_backend_graph_optimize_params *params) {
    (void)backend, (void)params;
    gather_products(graph);
}

static void set_threads(ggml_backend_t backend, int threads) {
    set_worker_count(&((runner *)backend->context)->workers, threads);
}

static ggml_backend_t new_backend(ggml_backend_dev_t dev, const char *params) {
    (void)params;
    static ggml_guid guid = "swiglu back end";
    runner *r = calloc(1, sizeof *r);
    ggml_backend_t backend = malloc(sizeof *backend);
    if (!r || !backend || !open_workers(&r->workers)) {
        log_line(GGML_LOG_LEVEL_ERROR, "cannot start: out of memory, or ggml has no CPU back end");
        free(r);
        free(backend);
        return NULL;
    }
    r->exact = exact_activations;
    *backend = (struct ggml_backend){.guid = &guid,
                                     .iface = {.get_name = backend_name,
                                               .free = free_backend,
                                               .graph_compute = compute,
                                               .graph_optimize = optimize},
                                     .device = dev,
                                     .context = r};
    return backend;
}

/* ---- The device ---- */

static const char *device_name(ggml_backend_dev_t dev) { return (void)dev, NAME; }
static const char *description(ggml_backend_dev_t dev) { return (void)dev, swiglu_isa(); }

static void report_no_memory(ggml_backend_dev_t dev, size_t *available, size_t *total) {
    (void)dev;
    *available = *total = 0;
}

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t dev) {
    return (void)dev, GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

static void properties(ggml_backend_dev_t dev, struct ggml_backend_dev_props *props) {
    *props = (struct ggml_backend_dev_props){
        .name = NAME,
        .description = description(dev),
        .type = device_type(dev),
        .caps = {.buffer_from_host_ptr = true, .mmap_support = true}};
}

static ggml_backend_buffer_type_t own_buffer_type(ggml_backend_dev_t dev) {
    return (void)dev, &buffer_type;
}

static ggml_backend_buffer_t wrap_memory(ggml_backend_dev_t dev, void *memory, size_t size,
                                         size_t largest_tensor) {
    (void)dev, (void)largest_tensor;
    return wrap_weights(memory, size);
}

static bool supports_op(ggml_backend_dev_t dev, const struct ggml_tensor *node) {
    return (void)dev, claim(node);
}

static bool supports_buffer_type(ggml_backend_dev_t dev, ggml_backend_buffer_type_t type) {
    return (void)dev, type == &weights_buffer_type || ggml.backend_buft_is_host(type);
}

/* ---- The registry ---- */

static const char *registry_name(ggml_backend_reg_t reg) { return (void)reg, NAME; }
static size_t device_count(ggml_backend_reg_t reg) { return (void)reg, 1; }

static ggml_backend_dev_t device_at(ggml_backend_reg_t reg, size_t index) {
    return (void)reg, (void)index, &device;
}

static void *procedure(ggml_backend_reg_t reg, const char *name) {
    (void)reg;
    return strcmp(name, "ggml_backend_set_n_threads") == 0 ? AS(void *, set_threads) : NULL;
}

static struct ggml_backend_reg registry = {.api_version = GGML_BACKEND_API_VERSION,
                                           .iface = {.get_name = registry_name,
                                                     .get_device_count = device_count,
                                                     .get_device = device_at,
                                                     .get_proc_address = procedure}};

static struct ggml_backend_device device = {.iface = {.get_name = device_name,
                                                      .get_description = description,
                                                      .get_memory = report_no_memory,
                                                      .get_type = device_type,
                                                      .get_props = properties,
                                                      .init_backend = new_backend,
                                                      .get_buffer_type = own_buffer_type,
                                                      .buffer_from_host_ptr = wrap_memory,
                                                      .supports_op = supports_op,
                                                      .supports_buft = supports_buffer_type},
                                            .reg = &registry};

ggml_backend_reg_t open_registry(bool exact) {
    exact_activations = exact;
    weights_buffer_type.device = &device;
    return &registry;
}
