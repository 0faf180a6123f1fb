/* A weight tensor as the library's matrices: borrowed where ggml put it, or from a packed copy. */
#ifndef SWIGLU_GGML_COPIES_H
#define SWIGLU_GGML_COPIES_H

#include "crew.h"
#include "tensors.h"

/* The packed matrices of one tensor, without their scales and biases. free() frees it. */
typedef struct copy copy;

/* A tensor has one matrix, or one for each expert or head. */
typedef struct matrices {
    const tensor *weight;
    const tensor *scale, *bias; /* optional: a value and a row for each matrix */
    bool is_halved;             /* each matrix is gate and up, one above the other */
    const copy *copy;           /* null if they are borrowed */
} matrices;

/* `half` is 0 unless they are halved. */
swiglu_matrix matrix_at(const matrices *m, size_t index, size_t half);

/* The memory of one model's copies. Zeros are an empty one. */
typedef struct store {
    struct slab *slabs;
    size_t expected; /* bytes, which its first slab gets */
    bool has_failed; /* and is not tried again, as what is left is the program's */
} store;

void empty_store(store *s);

/* Null if there is no memory. */
copy *make_copy(const matrices *m, store *s, crew *c);

/* Two tensors may see the same bytes in different shapes. */
bool copy_serves(const copy *made, const matrices *m);

#endif
