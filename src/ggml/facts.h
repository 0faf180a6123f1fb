/* All that the module takes for granted about ggml, whose headers it does without. probe.c tries
 * these facts on the running ggml, and tests/ggml/check_facts.c on real headers. */
#ifndef SWIGLU_GGML_FACTS_H
#define SWIGLU_GGML_FACTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These hold tables of functions, whose places are found at run time. Only two places are fixed: a
 * buffer starts with the function that frees it, and a registry with an int, its version. */
typedef struct ggml_backend backend;
typedef struct ggml_backend_device device;
typedef struct ggml_backend_reg registry;
typedef struct ggml_backend_buffer buffer;
typedef struct ggml_backend_buffer_type buffer_type;
typedef struct ggml_context context;

enum { WORD_THAT_FREES_A_BUFFER = 0 };

/* How a tensor starts. The whole of it takes at most TENSOR_ROOM bytes. */
enum { MOST_PARAMS = 16, MOST_SOURCES = 10, TENSOR_ROOM = 512 };
typedef struct tensor {
    unsigned type;
    buffer *buffer;
    uint64_t ne[4]; /* lengths, from the innermost dimension out */
    size_t nb[4];   /* strides, in bytes */
    unsigned op;
    int32_t op_params[MOST_PARAMS];
    int32_t flags;
    struct tensor *src[MOST_SOURCES];
    struct tensor *view_src; /* the tensor that owns the memory, if another does */
    size_t view_offs;
    void *data;
} tensor;

/* How a graph starts. A tensor's use count is at its place in `keys`, which is the first free one
 * from (address >> 4) % places on. A part of a graph has the counts of the whole. */
typedef struct graph {
    int size, n_nodes, n_leafs;
    tensor **nodes, **grads, **grad_accs, **leafs;
    int32_t *use_counts;
    size_t places;
    uint32_t *taken; /* a bit for each place */
    tensor **keys;
} graph;

typedef struct context_params {
    size_t mem_size;
    void *mem_buffer;
    bool no_alloc;
} context_params;

/* The numbers in ggml's public enums. Weight types are numbered as in GGUF. */
enum { TYPE_F32 = 0, TYPE_I32 = 26, FLAG_INPUT = 1, FLAG_OUTPUT = 2 };
enum { USAGE_WEIGHTS = 1, USAGE_COMPUTE = 2 };
enum { DEVICE_CPU = 0, DEVICE_ACCEL = 3, STATUS_FAILED = -1, STATUS_SUCCESS = 0, ALL_THREADS = -1 };
enum { LOG_DEBUG = 1, LOG_ERROR = 4, PRECISION_BF16 = 15, PRECISION_Q8 = 30 };

/* Places in op_params: a product's precisions for its sums and its input, and a GLU's settings. */
enum { SUM_PRECISION = 0, INPUT_PRECISION = 3, GLU_SWAPPED = 1, GLU_BETA = 2, GLU_LIMIT = 3 };

/* Attention's sources, and its places in op_params. The last two of those are only hints. */
enum { QUERIES, KEYS, VALUES, MASK, SINKS, ROW_INDICES, ATTENTION_SOURCES };
enum { SCORE_SCALE, ALIBI_BIAS, SOFT_CAP, ATTENTION_PRECISION, MOST_SEEN_ROWS, ATTENTION_PARAMS };

typedef void (*log_callback)(unsigned level, const char *text, void *user_data);
typedef void (*node_callback)(tensor *node, int thread, int threads, void *user_data);

/* The functions that the module calls, each without its prefix ggml_. */
/* clang-format off */
#define IMPORTS(X)                                                                                 \
    X(void, log_get, (log_callback *, void **))                                                    \
    X(context *, init, (context_params))                                                           \
    X(void, free, (context *))                                                                     \
    X(size_t, tensor_overhead, (void))                                                             \
    X(tensor *, new_tensor_2d, (context *, unsigned, int64_t, int64_t))                            \
    X(tensor *, view_1d, (context *, tensor *, int64_t, size_t))                                   \
    X(tensor *, mul_mat, (context *, tensor *, tensor *))                                          \
    X(tensor *, swiglu_swapped, (context *, tensor *))                                             \
    X(tensor *, swiglu_oai, (context *, tensor *, tensor *, float, float))                         \
    X(tensor *, flash_attn_ext, (context *, tensor *, tensor *, tensor *, tensor *, float, float,  \
                                 float))                                                           \
    X(void, flash_attn_ext_add_sinks, (tensor *, tensor *))                                        \
    X(tensor *, custom_4d, (context *, unsigned, int64_t, int64_t, int64_t, int64_t, tensor **,    \
                            int, node_callback, int, void *))                                      \
    X(void, set_input, (tensor *))                                                                 \
    X(void, set_output, (tensor *))                                                                \
    X(graph *, new_graph_custom, (context *, size_t, bool))                                        \
    X(void, build_forward_expand, (graph *, tensor *))                                             \
    X(tensor **, graph_nodes, (graph *))                                                           \
    X(const char *, op_name, (unsigned))                                                           \
    X(const char *, op_desc, (const tensor *))                                                     \
    X(const char *, get_name, (const tensor *))                                                    \
    X(const char *, type_name, (unsigned))                                                         \
    X(int64_t, blck_size, (unsigned))                                                              \
    X(size_t, type_size, (unsigned))                                                               \
    X(size_t, nbytes, (const tensor *))                                                            \
    X(bool, is_contiguous, (const tensor *))                                                       \
    X(buffer *, backend_cpu_buffer_from_ptr, (void *, size_t))                                     \
    X(int, backend_tensor_alloc, (buffer *, tensor *, void *))                                     \
    X(const char *, backend_buffer_name, (buffer *))                                               \
    X(bool, backend_buffer_is_host, (buffer *))                                                    \
    X(unsigned, backend_buffer_get_usage, (buffer *))                                              \
    X(buffer *, backend_buft_alloc_buffer, (buffer_type *, size_t))                                \
    X(buffer_type *, backend_cpu_buffer_type, (void))                                              \
    X(void, backend_buffer_free, (buffer *))                                                       \
    X(int, backend_graph_compute_async, (backend *, graph *))                                      \
    X(void, backend_free, (backend *))                                                             \
    X(size_t, backend_dev_count, (void))                                                           \
    X(device *, backend_dev_get, (size_t))                                                         \
    X(device *, backend_dev_by_type, (unsigned))                                                   \
    X(const char *, backend_dev_name, (device *))                                                  \
    X(unsigned, backend_dev_type, (device *))                                                      \
    X(backend *, backend_dev_init, (device *, const char *))                                       \
    X(buffer *, backend_dev_buffer_from_host_ptr, (device *, void *, size_t, size_t))              \
    X(bool, backend_dev_supports_op, (device *, const tensor *))                                   \
    X(bool, backend_dev_offload_op, (device *, const tensor *))                                    \
    X(const char *, backend_reg_name, (registry *))                                                \
    X(registry *, backend_dev_backend_reg, (device *))                                             \
    X(size_t, backend_reg_dev_count, (registry *))
/* clang-format on */

#endif
