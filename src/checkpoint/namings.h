/* The names that checkpoints give an FFN's matrices. */
#ifndef MODEL_NAMINGS_H
#define MODEL_NAMINGS_H

#include "swiglu.h"

typedef enum ffn_role { ROLE_DENSE, ROLE_ROUTED, ROLE_SHARED } ffn_role;

enum {
    /* What the matrices may be. Their shapes decide. */
    MAY_BE_FUSED = 1,
    MAY_BE_PLAIN = 2,
    MAY_BE_TRANSPOSED = 4, /* [in, out] */
    MAY_BE_STACKED = 8,    /* routed experts */

    /* What the names leave open. */
    BIASED_IS_INTERLEAVED = 16,
    ORDER_VARIES = 32,      /* models differ on which half of the fused matrix is the gate */
    SQUARE_IS_UNCLEAR = 64, /* another reading fits if d_hidden is d_model */

    /* Numbered after all others, so that a checkpoint's other layers keep their numbers. */
    NUMBERED_LAST = 128
};

typedef struct naming {
    const char *gate, *up, *down; /* how the tensors' names end */
    unsigned traits;
    swiglu_layout layout;   /* if fused */
    ffn_role role;          /* routed experts are stacked along a first axis */
    const char *usual_gate; /* without which the layer is plain only if the model says so */
} naming;

/* Where two fit the same tensors, the earlier wins. */
extern const naming namings[];
extern const size_t naming_count;

#endif
