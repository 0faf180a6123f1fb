/* All that the module calls in ggml. The references are weak, so that it loads beside any ggml or
 * none, and can say why it declines. Never take their addresses: that binds them at once. */
#ifndef SWIGLU_GGML_IMPORTS_H
#define SWIGLU_GGML_IMPORTS_H

#include <ggml-backend-impl.h>
#include <ggml-impl.h>
#include <swiglu.h>

/* clang-format off */
#define IMPORTS(X)                                                                                 \
    X(ggml_version) X(ggml_commit) X(ggml_abort) X(ggml_log_get)                                   \
    X(ggml_init) X(ggml_free) X(ggml_tensor_overhead) X(ggml_graph_overhead_custom)                \
    X(ggml_new_graph_custom) X(ggml_build_forward_expand) X(ggml_custom_4d)                        \
    X(ggml_op_name) X(ggml_get_glu_op) X(ggml_prec_get_src) X(ggml_threadpool_params_init)         \
    X(ggml_blck_size) X(ggml_type_size) X(ggml_row_size) X(ggml_nbytes) X(ggml_nrows)              \
    X(ggml_is_empty) X(ggml_is_contiguous)                                                         \
    X(ggml_backend_register) X(ggml_backend_reg_get_proc_address)                                  \
    X(ggml_backend_dev_by_type) X(ggml_backend_dev_init) X(ggml_backend_dev_backend_reg)           \
    X(ggml_backend_dev_supports_op)                                                                \
    X(ggml_backend_free) X(ggml_backend_get_device) X(ggml_backend_graph_compute)                  \
    X(ggml_backend_cpu_buffer_type) X(ggml_backend_buft_is_host) X(ggml_backend_buft_get_device)   \
    X(ggml_backend_buft_alloc_buffer) X(ggml_backend_buft_alloc_buffer_n)                          \
    X(ggml_backend_buffer_init) X(ggml_backend_buffer_get_type)
/* clang-format on */

#define PRAGMA(text) _Pragma(#text)
#define MAKE_WEAK(name) PRAGMA(weak name)
IMPORTS(MAKE_WEAK)

/* ggml and dlsym pass functions as data pointers, which POSIX allows and ISO C does not. */
#define AS(type, pointer) (__extension__(type)(pointer))

/* The tensor that owns the memory. */
static inline const struct ggml_tensor *root_of(const struct ggml_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

static inline ggml_backend_dev_t cpu_device(void) {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

#endif
