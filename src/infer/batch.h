/* What every kind of run does with its batch. */
#ifndef SWIGLU_INFER_BATCH_H
#define SWIGLU_INFER_BATCH_H

#include "infer/tile.h"

/* Enough that reading the weights again costs little, and few enough for the inputs to stay in the
 * last-level cache. */
enum { LAYER_TILE_TOKENS = 256 };

/* Checks the batch's options, x and `saved`, adds the arrays to the list, and fills in the tile's
 * fields that come from them. `x_use` says whether an output may be x. A tile without outputs is
 * backward's, which only reads `saved`. */
swiglu_status swiglu_check_batch_input(const swiglu_batch *batch, size_t d_in, unsigned x_use,
                                       array_list *arrays, token_tile *t);

/* The same, and the batch's y as the tile's one output. */
swiglu_status swiglu_check_batch(const swiglu_batch *batch, const swiglu_layer *layer,
                                 array_list *arrays, token_tile *t);

/* For jobs that each take every token: the workspace for a batch, and a run of the tile that starts
 * at t->first. The latter sets t->tokens. */
swiglu_status swiglu_count_dense_workspace(const swiglu_batch *batch, token_tile *t, size_t *bytes);
void swiglu_run_dense_tile(const swiglu_batch *batch, arena workspace, token_tile *t);

/* Gives such a tile its memory, for that many tokens. */
void swiglu_lay_out_dense_tile(arena *space, size_t tokens, token_tile *t);

/* The tile's part of the batch's `saved`, or null. */
static inline float *saved_projections(const swiglu_batch *batch, const token_tile *t) {
    return batch->saved ? (float *)batch->saved + t->first * projections_width(t->jobs->layer)
                        : NULL;
}

static inline swiglu_status check_batch_workspace(const swiglu_batch *batch, size_t needed,
                                                  array_list *arrays) {
    return swiglu_check_buffer(arrays, "workspace", batch->workspace, batch->workspace_bytes,
                               needed, WRITTEN);
}

static inline size_t tokens_in_tile(const swiglu_batch *batch, size_t first, size_t most) {
    return min_size(even_piece(batch->tokens, most), batch->tokens - first);
}

#endif
