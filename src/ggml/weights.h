/* The weights stay where ggml put them. Those in a mapped file may also get a packed copy. */
#ifndef SWIGLU_GGML_WEIGHTS_H
#define SWIGLU_GGML_WEIGHTS_H

#include "crew.h"
#include "probe.h"

enum { MOST_PIECES = 4 };

/* A weight tensor's matrices, each cut into pieces of `piece_rows` rows. */
typedef struct matrices {
    const tensor *weight;
    const tensor *scale, *bias; /* optional: a value and a row for each matrix */
    size_t piece_rows;
    struct copy *copy; /* null if they are borrowed */
} matrices;

/* Notes a buffer that ggml has put round the program's memory. Its weights are packed if they fit,
 * or regardless if `forced`, but not if there is an `objection`, which the user is then told. */
void watch_buffer(buffer *b, void *memory, size_t bytes, bool forced, const char *objection);

/* For a weight that ggml's own code reads too, and that a copy would make resident twice. */
void never_pack(const tensor *weight);

/* Decides between packing and borrowing. With `any_pieces`, a copy's own cut will do. */
void choose_copy(matrices *m, bool any_pieces);

/* Makes the chosen copy, unless it is there already. */
void finish_copy(const matrices *m, crew *c);

swiglu_matrix matrix_at(const matrices *m, size_t index, size_t piece);

static inline size_t pieces_of(const matrices *m) { return parts(m->weight->ne[1], m->piece_rows); }

static inline size_t rows_in_piece(const matrices *m, size_t piece) {
    return least(m->piece_rows, m->weight->ne[1] - piece * m->piece_rows);
}

#endif
