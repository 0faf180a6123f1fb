/* An adapter's product, scale B (A x). A shrinks each token to `rank` values, and B expands those.
 * Both are f32 in the caller's layout, and both go through the f32 tiles for any number of tokens,
 * so a token's bits depend on nothing else. */
#ifndef SWIGLU_GEMM_LOW_RANK_H
#define SWIGLU_GEMM_LOW_RANK_H

#include "base/arena.h"
#include "gemm/panel.h"

/* A has too few rows to share among threads. So its columns are cut into spans of this many, whose
 * products are added in order. Changing this changes the bits. */
enum { SPAN_COLUMNS = 2 * SLICE };

typedef struct low_rank {
    operand a; /* its rows are the rank */
    const float *b;
    float scale;
    input in;         /* of f32 */
    float *span_sums; /* [spans][tokens][the rank, in whole strips] */
    input shrunk;     /* scale A x */
} low_rank;

static inline size_t spans_of(const low_rank *adapter) {
    return adapter->a.rows ? pieces(adapter->a.depth, SPAN_COLUMNS) : 0;
}

/* Gives it room for what lies between A and B, for its input's tokens. */
void swiglu_take_low_rank_memory(arena *space, low_rank *adapter);

/* Multiplies the first tokens by one span, and prefetches the next if the task `goes_on` to it. */
void swiglu_shrink_span(const low_rank *adapter, size_t span, size_t tokens, bool goes_on,
                        panel_scratch *scratch);

/* After all spans: fills `shrunk`, for the tokens from `begin` to `end`. */
void swiglu_add_up_spans(const low_rank *adapter, size_t begin, size_t end);

/* The rows of an adapter's B that match a panel of its matrix. A null `b` is no rows. */
typedef struct expansion_rows {
    const float *b;
    size_t rows, rank;
} expansion_rows;

static inline expansion_rows expansion_for(const low_rank *adapter, const panel *weights) {
    const size_t rank = adapter->a.rows;
    return (expansion_rows){adapter->b + weights->row * rank, weights->rows, rank};
}

/* Adds those rows times some shrunk tokens to sums[tokens][PANEL], and prefetches `next`. */
void swiglu_add_expansion(expansion_rows now, expansion_rows next, input shrunk, size_t token,
                          size_t tokens, float *sums, panel_scratch *scratch);

#endif
