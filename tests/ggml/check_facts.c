/* This compiles only if the module's facts agree with ggml's headers. An installed ggml lacks the
 * private ones. */
#include <ggml-alloc.h>
#include <ggml-backend.h>
#if __has_include(<ggml-backend-impl.h>)
#include <ggml-backend-impl.h>
#include <ggml-impl.h>
#define HAS_PRIVATE_HEADERS
#endif

#include "ggml/facts.h"

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours)
#define SAME_PLACE(a, field, b, their_field)                                                       \
    SAME(offsetof(a, field), offsetof(b, their_field));                                            \
    SAME(sizeof(__typeof__(((a *)0)->field)), sizeof(__typeof__(((b *)0)->their_field)))
#define IN_TENSOR(field) SAME_PLACE(tensor, field, struct ggml_tensor, field)
#define IN_PARAMS(field) SAME_PLACE(context_params, field, struct ggml_init_params, field)

IN_TENSOR(type);
IN_TENSOR(buffer);
IN_TENSOR(ne);
IN_TENSOR(nb);
IN_TENSOR(op);
IN_TENSOR(op_params);
IN_TENSOR(flags);
IN_TENSOR(src);
IN_TENSOR(view_src);
IN_TENSOR(view_offs);
IN_TENSOR(data);
SAME(sizeof(struct ggml_tensor) <= TENSOR_ROOM, 1);

IN_PARAMS(mem_size);
IN_PARAMS(mem_buffer);
IN_PARAMS(no_alloc);
SAME(sizeof(context_params), sizeof(struct ggml_init_params));

SAME(TYPE_F32, GGML_TYPE_F32);
SAME(TYPE_I32, GGML_TYPE_I32);
SAME(USAGE_WEIGHTS, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
SAME(USAGE_COMPUTE, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
SAME(FLAG_INPUT, GGML_TENSOR_FLAG_INPUT);
SAME(FLAG_OUTPUT, GGML_TENSOR_FLAG_OUTPUT);
SAME(DEVICE_CPU, GGML_BACKEND_DEVICE_TYPE_CPU);
SAME(DEVICE_ACCEL, GGML_BACKEND_DEVICE_TYPE_ACCEL);
SAME(STATUS_FAILED, GGML_STATUS_FAILED);
SAME(STATUS_SUCCESS, GGML_STATUS_SUCCESS);
SAME(ALL_THREADS, GGML_N_TASKS_MAX);
SAME(LOG_DEBUG, GGML_LOG_LEVEL_DEBUG);
SAME(LOG_ERROR, GGML_LOG_LEVEL_ERROR);

#ifdef HAS_PRIVATE_HEADERS
SAME(PRECISION_BF16, GGML_PREC_BF16);
SAME(PRECISION_Q8, GGML_PREC_Q8);
SAME(offsetof(struct ggml_backend_buffer, iface.free_buffer), 0);
SAME(offsetof(struct ggml_backend_reg, api_version), 0);
SAME_PLACE(graph, n_nodes, struct ggml_cgraph, n_nodes);
SAME_PLACE(graph, nodes, struct ggml_cgraph, nodes);
SAME_PLACE(graph, use_counts, struct ggml_cgraph, use_counts);
SAME_PLACE(graph, places, struct ggml_cgraph, visited_hash_set.size);
SAME_PLACE(graph, taken, struct ggml_cgraph, visited_hash_set.used);
SAME_PLACE(graph, keys, struct ggml_cgraph, visited_hash_set.keys);
SAME(sizeof(ggml_bitset_t), sizeof(uint32_t));
#endif

/* With ggml's structs in place of ours, each function must have the type that the module says. */
#define tensor struct ggml_tensor
#define graph struct ggml_cgraph
#define context_params struct ggml_init_params
#define node_callback ggml_custom_op_t
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it makes a type. */
#define SAME_TYPE(result, name, parameters)                                                        \
    SAME(__builtin_types_compatible_p(result parameters, __typeof__(ggml_##name)), 1);
IMPORTS(SAME_TYPE)
