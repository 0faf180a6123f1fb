/* The running ggml. The module links to none, so that it loads beside any ggml or none at all. */
#ifndef SWIGLU_GGML_PROBE_H
#define SWIGLU_GGML_PROBE_H

#include <swiglu.h>

#include "facts.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it makes a declaration. */
#define IMPORT_FIELD(result, name, parameters) result(*name) parameters;
extern struct imports { IMPORTS(IMPORT_FIELD) } ggml;

/* ggml's objects are read as arrays of words, and have fewer than MOST_WORDS. */
typedef void (*word)(void);
enum { MOST_WORDS = 48 };

/* The word of its object that each of ggml's functions calls. */
extern struct word_numbers {
    int compute, free;                         /* of a back end */
    int start, wrap_memory, supports, offload; /* of a device */
    int allocate;                              /* of a buffer type */
    int registry_name, device_count;           /* of a registry */
} word_for;

/* Puts a function in a word of an object, and keeps the one that was there. */
#define WRAP(object, index, ours, theirs)                                                          \
    do {                                                                                           \
        (theirs) = (__typeof__(theirs))((word *)(object))[index];                                  \
        ((word *)(object))[index] = (word)(ours);                                                  \
    } while (0)

/* The flag of a node that is to be computed. */
extern int32_t compute_flag;

typedef union whole_tensor {
    tensor head;
    char room[TENSOR_ROOM];
} whole_tensor;

/* Returns null if the ggml that `caller` sees is one that we can work in, or else what is wrong. */
const char *probe_ggml(void *caller);

/* Whether `caller` sees the ggml that was probed, and not another copy. */
bool sees_probed_ggml(void *caller);

/* A node that has every thread call `callback`. It may be copied. */
void make_custom_node(node_callback callback, whole_tensor *node);

/* clang-format off */
typedef enum operation {
    OP_NONE, OP_VIEW, OP_RESHAPE, OP_PERMUTE, OP_TRANSPOSE, /* these compute nothing */
    OP_MUL_MAT, OP_MUL_MAT_ID, OP_ADD, OP_ADD_ID, OP_MUL, OP_SQR, OP_UNARY, OP_GLU, OP_GET_ROWS,
    OP_REPEAT, OP_CONT, OP_FLASH_ATTN_EXT, OP_OTHER
} operation;
/* clang-format on */

operation operation_of(const tensor *node);
bool has_our_type(const tensor *t);

/* How many nodes read it, or -1 if the graph does not know. */
int use_count(const graph *g, const tensor *node);

#ifndef _WIN32 /* where the compiler takes %zu for a mistake */
__attribute__((format(printf, 2, 3)))
#endif
void log_line(unsigned level, const char *format, ...);

#endif
