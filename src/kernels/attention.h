/* Attention's part of the kernel table. A tile of queries meets a block of cached rows in three
 * steps: it scores the keys, softens the scores into weights, and mixes the values by those. */
#ifndef SWIGLU_KERNELS_ATTENTION_H
#define SWIGLU_KERNELS_ATTENTION_H

#include "kernels/prefetch.h"

enum {
    BLOCK_ROWS = 64,
    /* A kernel may read the rows of a block, and the columns of a widened row, up to a multiple of
     * this. It is a whole vector on every instruction set. */
    ATTENTION_UNIT = 16,
    /* The most vectors of queries in a tile of QUERY_LANES. */
    LANE_TILE_VECTORS = 3
};

/* The types that kernels read where they lie. */
#define CACHE_TYPES(X) X(F32) X(F16) X(BF16) X(Q8_0) X(Q4_0)

/* One head's keys or values, in up to BLOCK_ROWS rows. */
typedef struct cache_block {
    swiglu_type type;
    const uint8_t *const *rows;
    size_t offset; /* of the head in each row, in bytes */
    size_t count, width;
} cache_block;

/* Some queries of one cache head, and their softmax so far: the highest score, the total of the
 * weights against that, and the sums of the weighted values. */
typedef struct query_tile {
    size_t count;
    const float *queries;
    float *tops, *totals, *sums;
    float *scores, *shrinks; /* for one block. `shrinks` is what its top does to the earlier sums */
} query_tile;

typedef enum attention_method_id {
    /* For a few queries. Lanes run along a row, which is read where it lies, if its width is whole
     * vectors. The arrays are [query][column] and [query][BLOCK_ROWS]. */
    COLUMN_LANES,
    /* For more. Each lane has a query, so nothing is added across lanes, and a query's bits do not
     * depend on its tile. The rows are widened first. The arrays are [column][query] and
     * [row][query], and the count is whole vectors. */
    QUERY_LANES,
    ATTENTION_METHODS
} attention_method_id;

typedef void attention_fn(const query_tile *tile, const cache_block *block, prefetcher *ahead);

typedef struct attention_method {
    attention_fn *score;
    void (*soften)(const query_tile *tile, size_t rows);
    attention_fn *mix;
} attention_method;

typedef struct attention_kernels {
    size_t lanes;
    /* To f32 rows that are `stride` floats apart, with zeros up to a whole vector. */
    void (*widen)(const cache_block *block, float *to, size_t stride, prefetcher *ahead);
    /* scores = cap * tanh(scores / cap) */
    void (*cap)(size_t n, float *scores, float cap);
    attention_method methods[ATTENTION_METHODS];
} attention_kernels;

#endif
