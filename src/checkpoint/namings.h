/* The names that checkpoints give an FFN's matrices. */
#ifndef MODEL_NAMINGS_H
#define MODEL_NAMINGS_H

#include "swiglu.h"

typedef enum ffn_role { ROLE_DENSE, ROLE_ROUTED, ROLE_SHARED } ffn_role;

/* What `up` may be in a naming without a gate. Its shape decides. */
enum {
    MAY_BE_FUSED = 1,
    MAY_BE_PLAIN = 2,
    MAY_BE_TRANSPOSED = 4, /* [in, out] */
    BIASED_IS_INTERLEAVED = 8
};

typedef struct naming {
    const char *gate, *up, *down; /* how the tensors' names end */
    unsigned traits;
    swiglu_layout layout; /* if fused */
    ffn_role role;        /* routed experts are stacked along a first axis */
} naming;

/* Where two fit the same tensors, the earlier wins. */
extern const naming namings[];
extern const size_t naming_count;

#endif
