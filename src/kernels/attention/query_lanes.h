/* QUERY_LANES: many queries on widened rows. One tile serves both products, as in each a number of
 * the cache is copied to every lane. */
#ifndef SWIGLU_KERNELS_ATTENTION_QUERY_LANES_H
#define SWIGLU_KERNELS_ATTENTION_QUERY_LANES_H

#include "kernels/attention/softmax.h"

/* to[output][query] = to[output][query] * shrinks[query] + the sum over i of cache[output][i] *
 * from[i][query] */
typedef struct lane_product {
    const float *cache;
    size_t outputs, depth;
    const float *from, *shrinks;
    float *to;
} lane_product;

/* Enough sums to hide the latency of their instruction. */
INLINE size_t tile_outputs(size_t vectors) { return 8 * vectors <= ACCUMULATORS ? 8 : 4; }

/* Outputs are rows of keys, or else columns of values. The rows are `stride` floats apart. */
INLINE void multiply_lanes(size_t vectors, bool mixes, lane_product p, size_t stride,
                           prefetcher *ahead) {
    const size_t outputs = tile_outputs(vectors), lanes = vectors * LANES;
    const size_t across = mixes ? 1 : stride, along = mixes ? stride : 1;
    prefetcher lines = *ahead;
    ROLLED for (size_t first = 0; first < p.outputs; first += outputs, p.to += outputs * lanes) {
        prefetch_for(&lines, outputs * lanes * p.depth);
        const float *cache = p.cache + first * across, *end = p.from + p.depth * lanes;
        const float *from = p.from;
        vf sums[ACCUMULATORS];
        UNROLLED for (size_t i = 0; i < outputs * vectors; i++) { sums[i] = (vf){0}; }
        ROLLED do {
            vf x[LANE_TILE_VECTORS];
            UNROLLED for (size_t v = 0; v < vectors; v++) { x[v] = v_load(from + v * LANES); }
            UNROLLED for (size_t i = 0; i < outputs; i++) {
                const vf number = v_splat(cache[i * across]);
                UNROLLED for (size_t v = 0; v < vectors; v++) {
                    sums[i * vectors + v] = v_accumulate_splat(x[v], number, sums[i * vectors + v]);
                }
            }
            from += lanes;
            cache += along;
        }
        while (from < end)
            ;
        UNROLLED for (size_t i = 0; i < outputs * vectors; i++) {
            float *to = p.to + i * LANES;
            v_store(to, mixes ? v_multiply_add(v_load(to), v_load(p.shrinks + i % vectors * LANES),
                                               sums[i])
                              : sums[i]);
        }
    }
    keep_progress(ahead, &lines);
}

INLINE void multiply_tile(bool mixes, size_t queries, lane_product p, const cache_block *b,
                          prefetcher *ahead) {
    const size_t stride = (size_t)(b->rows[1] - b->rows[0]) / sizeof(float);
    p.cache = (const float *)b->rows[0];
    switch (queries / LANES) {
        LITERAL_CASE(1, multiply_lanes, mixes, p, stride, ahead);
        LITERAL_CASE(2, multiply_lanes, mixes, p, stride, ahead);
        LITERAL_CASE(LANE_TILE_VECTORS, multiply_lanes, mixes, p, stride, ahead);
    }
}

static inline void score_by_queries(const query_tile *t, const cache_block *b, prefetcher *ahead) {
    multiply_tile(
        false, t->count,
        (lane_product){.outputs = b->count, .depth = b->width, .from = t->queries, .to = t->scores},
        b, ahead);
}

static inline void mix_by_queries(const query_tile *t, const cache_block *b, prefetcher *ahead) {
    multiply_tile(true, t->count,
                  (lane_product){.outputs = b->width,
                                 .depth = b->count,
                                 .from = t->scores,
                                 .shrinks = t->shrinks,
                                 .to = t->sums},
                  b, ahead);
}

INLINE void soften_lanes(size_t vectors, query_tile t, size_t rows) {
    const size_t lanes = vectors * LANES;
    const float *end = t.scores + rows * lanes;
    vf top[LANE_TILE_VECTORS], total[LANE_TILE_VECTORS] = {0};
    UNROLLED for (size_t v = 0; v < vectors; v++) { top[v] = v_load(t.tops + v * LANES); }
    ROLLED for (const float *row = t.scores; row < end; row += lanes) {
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            top[v] = higher_score(top[v], v_load(row + v * LANES));
        }
    }
    ROLLED for (float *row = t.scores; row < end; row += lanes) {
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            const vf weights = weight_under(top[v], v_load(row + v * LANES));
            v_store(row + v * LANES, weights);
            total[v] += weights;
        }
    }
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        const vf shrink = weight_under(top[v], v_load(t.tops + v * LANES));
        v_store(t.tops + v * LANES, top[v]);
        v_store(t.shrinks + v * LANES, shrink);
        v_store(t.totals + v * LANES,
                v_multiply_add(v_load(t.totals + v * LANES), shrink, total[v]));
    }
}

static inline void soften_by_queries(const query_tile *tile, size_t rows) {
    switch (tile->count / LANES) {
        LITERAL_CASE(1, soften_lanes, *tile, rows);
        LITERAL_CASE(2, soften_lanes, *tile, rows);
        LITERAL_CASE(LANE_TILE_VECTORS, soften_lanes, *tile, rows);
    }
}

#endif
