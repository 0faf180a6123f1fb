/* A type of buffer that only its device can read. It needs ggml's private headers. */
#ifndef SWIGLU_TESTS_GGML_MOCK_MEMORY_H
#define SWIGLU_TESTS_GGML_MOCK_MEMORY_H

#include <ggml-backend-impl.h>

static inline const char *memory_name(ggml_backend_buffer_type_t type) { return type->context; }

static inline size_t alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return 64;
}

static inline ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t b = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    b->buft = type;
    return b;
}

static inline struct ggml_backend_buffer_type private_memory(const char *name,
                                                             ggml_backend_dev_t d) {
    return (struct ggml_backend_buffer_type){
        .iface = {.get_name = memory_name, .alloc_buffer = allocate, .get_alignment = alignment},
        .device = d,
        .context = (void *)name};
}

#endif
