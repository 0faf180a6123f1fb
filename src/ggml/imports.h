/* All that the module calls in ggml: ggml.init is ggml_init, and so on. It links to none of it, so
 * that it loads beside any ggml or none, and finds one that Python has opened privately. */
#ifndef SWIGLU_GGML_IMPORTS_H
#define SWIGLU_GGML_IMPORTS_H

#include <ggml-backend-impl.h>
#include <swiglu.h>

/* clang-format off */
#define IMPORTS(X)                                                                                 \
    X(version) X(commit) X(abort) X(log_get) X(init) X(free) X(threadpool_params_init)             \
    X(tensor_overhead) X(graph_overhead_custom) X(new_graph_custom) X(build_forward_expand)        \
    X(custom_4d) X(op_name) X(get_glu_op) X(prec_get_src)                                          \
    X(blck_size) X(type_size) X(row_size) X(nbytes) X(nrows) X(is_empty) X(is_contiguous)          \
    X(backend_register) X(backend_reg_get_proc_address)                                            \
    X(backend_dev_by_type) X(backend_dev_init) X(backend_dev_backend_reg)                          \
    X(backend_dev_supports_op) X(backend_free) X(backend_get_device) X(backend_graph_compute)      \
    X(backend_cpu_buffer_type) X(backend_buft_is_host) X(backend_buft_get_device)                  \
    X(backend_buft_alloc_buffer) X(backend_buft_alloc_buffer_n)                                    \
    X(backend_buffer_init) X(backend_buffer_get_type)
/* clang-format on */

#define IMPORT_FIELD(name) __typeof__(ggml_##name) *(name);
extern struct imports { IMPORTS(IMPORT_FIELD) } ggml;

/* This comes before the header whose inline functions use it. */
#undef GGML_ABORT
#define GGML_ABORT(...) (ggml.abort(__FILE__, __LINE__, __VA_ARGS__), __builtin_unreachable())
#include <ggml-impl.h>

/* ggml and dlsym pass functions as data pointers, which POSIX allows and ISO C does not. */
#define AS(type, pointer) (__extension__(type)(pointer))

/* The tensor that owns the memory. */
static inline const struct ggml_tensor *root_of(const struct ggml_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

static inline ggml_backend_dev_t cpu_device(void) {
    return ggml.backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

#endif
