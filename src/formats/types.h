/* What each weight type is made of. Kernels call format_of with a literal, and it folds away. */
#ifndef SWIGLU_FORMATS_TYPES_H
#define SWIGLU_FORMATS_TYPES_H

#include "base/check.h"

enum {
    /* Packed weights lie in strips of this many rows, with a row in each 32-bit lane. */
    STRIP = 16,
    /* Quantised weights and int8 activations are taken this many columns at a time. */
    BLOCK = 32
};

/* How a quantised weight follows from its unsigned code. */
typedef enum coding {
    NOT_CODED,   /* a float */
    CENTRED,     /* scale * (code - centre) */
    HALF_SCALES, /* the same, with a scale for each half of a BLOCK */
    WITH_MINIMUM /* scale * code + minimum */
} coding;

typedef struct format {
    const char *name; /* null if unsupported */
    size_t block_length, block_bytes;
    size_t packed_bytes; /* of one row's block in a strip */
    coding coding;
    unsigned code_bits, centre;
} format;

__attribute__((always_inline)) static inline format format_of(swiglu_type type) {
    switch (type) {
    case SWIGLU_F32: return (format){"F32", 1, 4, 4, NOT_CODED, 0, 0};
    case SWIGLU_F16: return (format){"F16", 1, 2, 2, NOT_CODED, 0, 0};
    case SWIGLU_BF16: return (format){"BF16", 1, 2, 2, NOT_CODED, 0, 0};
    case SWIGLU_Q4_0: return (format){"Q4_0", 32, 18, 18, CENTRED, 4, 8};
    case SWIGLU_Q4_1: return (format){"Q4_1", 32, 20, 20, WITH_MINIMUM, 4, 0};
    case SWIGLU_Q5_0: return (format){"Q5_0", 32, 22, 22, CENTRED, 5, 16};
    case SWIGLU_Q5_1: return (format){"Q5_1", 32, 24, 24, WITH_MINIMUM, 5, 0};
    case SWIGLU_Q8_0: return (format){"Q8_0", 32, 34, 34, CENTRED, 8, 128};
    case SWIGLU_I8_GROUPED: return (format){"I8_GROUPED", 32, 32, 36, CENTRED, 8, 128};
    case SWIGLU_MXFP4: return (format){"MXFP4", 32, 17, 17, CENTRED, 5, 12};
    case SWIGLU_Q4_K: return (format){"Q4_K", 256, 144, 148, WITH_MINIMUM, 4, 0};
    case SWIGLU_Q5_K: return (format){"Q5_K", 256, 176, 180, WITH_MINIMUM, 5, 0};
    case SWIGLU_Q6_K: return (format){"Q6_K", 256, 210, 210, HALF_SCALES, 6, 32};
    default: break;
    }
    return (format){0};
}

/* Switch cases that call `body` with the type as a literal, for its own copy of a kernel. */
#define LITERAL_CASE(type, body, ...)                                                              \
    case type:                                                                                     \
        body(type, __VA_ARGS__);                                                                   \
        break

#define QUANTISED_CASES(body, ...)                                                                 \
    LITERAL_CASE(SWIGLU_Q4_0, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_Q4_1, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_Q5_0, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_Q5_1, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_Q8_0, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_I8_GROUPED, body, __VA_ARGS__);                                            \
    LITERAL_CASE(SWIGLU_MXFP4, body, __VA_ARGS__);                                                 \
    LITERAL_CASE(SWIGLU_Q4_K, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_Q5_K, body, __VA_ARGS__);                                                  \
    LITERAL_CASE(SWIGLU_Q6_K, body, __VA_ARGS__)

#define FLOAT_CASES(body, ...)                                                                     \
    LITERAL_CASE(SWIGLU_F32, body, __VA_ARGS__);                                                   \
    LITERAL_CASE(SWIGLU_F16, body, __VA_ARGS__);                                                   \
    LITERAL_CASE(SWIGLU_BF16, body, __VA_ARGS__)

static inline bool is_quantised(const format *f) { return f->coding != NOT_CODED; }

/* Blocks are 1, 32 or 256 long, so a shift divides. */
static inline size_t blocks_in(const format *f, size_t columns) {
    return columns >> __builtin_ctzll(f->block_length);
}

static inline size_t source_bytes(const format *f, size_t columns) {
    return saturating_product(blocks_in(f, columns), f->block_bytes);
}

/* Floats are packed in pairs of columns, with a zero after an odd last one. */
static inline size_t strip_bytes(const format *f, size_t columns) {
    return saturating_product(blocks_in(f, saturating_sum(columns, columns & 1)),
                              STRIP * f->packed_bytes);
}

/* What a matrix's arrays are called in messages. */
typedef struct matrix_names {
    const char *matrix, *bias, *scales;
} matrix_names;

#define MATRIX_NAMES(name) ((matrix_names){name, name ".bias", name ".scales"})

/* Checks a view and adds its arrays to the list. `out` is the view with its strides filled in. */
swiglu_status swiglu_check_matrix(array_list *list, matrix_names names, const swiglu_matrix *given,
                                  size_t rows, size_t columns, swiglu_matrix *out);

#endif
