/* COLUMN_LANES: a few queries on rows as they lie. Several queries share each load of the cache. */
#ifndef SWIGLU_KERNELS_ATTENTION_COLUMN_LANES_H
#define SWIGLU_KERNELS_ATTENTION_COLUMN_LANES_H

#include <math.h>

#include "kernels/attention/cache.h"
#include "kernels/attention/softmax.h"

enum { SHARING_QUERIES = 4 };

/* The sum of each of four vectors' lanes. */
INLINE void add_across_four(const vf four[4], float totals[4]) {
    typedef float four_floats __attribute__((vector_size(16)));
    vu columns[4];
    v_transpose_fours((const vu[]){(vu)four[0], (vu)four[1], (vu)four[2], (vu)four[3]}, false,
                      columns);
    const vf sum = ((vf)columns[0] + (vf)columns[1]) + ((vf)columns[2] + (vf)columns[3]);
    four_floats all = {sum[0], sum[1], sum[2], sum[3]};
    UNROLLED for (size_t i = 4; i < LANES; i += 4) {
        all += (four_floats){sum[i], sum[i + 1], sum[i + 2], sum[i + 3]};
    }
    memcpy(totals, &all, sizeof all);
}

INLINE size_t keys_in_tile(size_t queries) { return 4 * queries + 4 <= ACCUMULATORS ? 4 : 2; }

/* Some queries against keys_in_tile() rows. */
INLINE void score_rows(const format *f, size_t queries, const float *x, const cache_block *b,
                       size_t first, float *scores) {
    const size_t keys = keys_in_tile(queries), step = cache_step(f);
    const uint8_t *rows[4];
    vf sums[SHARING_QUERIES * 4];
    UNROLLED for (size_t k = 0; k < keys; k++) { rows[k] = b->rows[first + k] + b->offset; }
    UNROLLED for (size_t i = 0; i < round_up(queries * keys, 4); i++) { sums[i] = (vf){0}; }
    const float *end = x + b->width;
    size_t at = 0;
    ROLLED do {
        UNROLLED for (size_t column = 0; column < step; column += LANES) {
            vf key[4];
            UNROLLED for (size_t k = 0; k < keys; k++) {
                key[k] = load_cached(f, rows[k] + at, column);
            }
            UNROLLED for (size_t q = 0; q < queries; q++) {
                const vf query = v_load(x + q * b->width + column);
                UNROLLED for (size_t k = 0; k < keys; k++) {
                    sums[q * keys + k] = v_accumulate(query, key[k], sums[q * keys + k]);
                }
            }
        }
        x += step;
        at += source_bytes(f, step);
    }
    while (x < end)
        ;
    float totals[SHARING_QUERIES * 4];
    UNROLLED for (size_t i = 0; i < queries * keys; i += 4) {
        add_across_four(sums + i, totals + i);
    }
    UNROLLED for (size_t q = 0; q < queries; q++) {
        memcpy(scores + q * BLOCK_ROWS + first, totals + q * keys, keys * sizeof(float));
    }
}

INLINE void score_queries(size_t queries, const format *f, const query_tile *t, size_t query,
                          cache_block block, prefetcher *lines) {
    const cache_block *b = &block;
    const float *x = t->queries + query * b->width;
    float *scores = t->scores + query * BLOCK_ROWS;
    ROLLED for (size_t row = 0; row < b->count; row += keys_in_tile(queries)) {
        prefetch_for(lines, keys_in_tile(queries) * queries * b->width);
        score_rows(f, queries, x, b, row, scores);
    }
}

/* Some queries' sums, in some vectors of columns from `column` on. */
INLINE void mix_columns(const format *f, size_t queries, size_t vectors, const query_tile *t,
                        size_t query, const cache_block *b, size_t column, prefetcher *lines) {
    enum { ROWS_PER_PREFETCH = 16 };
    const size_t step = cache_step(f), within = vectors * LANES < step ? column % step : 0;
    const size_t at = b->offset + source_bytes(f, column - within);
    const float *weights = t->scores + query * BLOCK_ROWS;
    vf sums[ACCUMULATORS];
    UNROLLED for (size_t i = 0; i < queries * vectors; i++) { sums[i] = (vf){0}; }
    size_t row = 0;
    ROLLED do {
        const size_t end = min_size(row + ROWS_PER_PREFETCH, b->count);
        prefetch_for(lines, (end - row) * queries * vectors * LANES);
        ROLLED do {
            vf value[ACCUMULATORS];
            UNROLLED for (size_t v = 0; v < vectors; v++) {
                value[v] = load_cached(f, b->rows[row] + at, within + v * LANES);
            }
            UNROLLED for (size_t q = 0; q < queries; q++) {
                const vf weight = v_splat(weights[q * BLOCK_ROWS + row]);
                UNROLLED for (size_t v = 0; v < vectors; v++) {
                    sums[q * vectors + v] =
                        v_accumulate_splat(value[v], weight, sums[q * vectors + v]);
                }
            }
        }
        while (++row < end)
            ;
    }
    while (row < b->count)
        ;
    UNROLLED for (size_t q = 0; q < queries; q++) {
        float *to = t->sums + (query + q) * b->width + column;
        const vf shrink = v_splat(t->shrinks[query + q]);
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            v_store(to + v * LANES,
                    v_multiply_add(v_load(to + v * LANES), shrink, sums[q * vectors + v]));
        }
    }
}

/* A tile that is narrower than a quantised block takes each place in it as a literal. */
INLINE void mix_queries(size_t queries, const format *f, const query_tile *t, size_t query,
                        cache_block block, prefetcher *lines) {
    const cache_block *b = &block;
    const size_t step = cache_step(f), vectors = keys_in_tile(queries);
    const size_t wide = max_size(vectors * LANES, step);
    size_t column = 0;
    ROLLED for (; column + wide <= b->width; column += wide) {
        UNROLLED for (size_t within = 0; within < wide; within += vectors * LANES) {
            mix_columns(f, queries, vectors, t, query, b, column / step * step + within, lines);
        }
    }
    if (wide == step) return;
    ROLLED for (; column < b->width; column += step) {
        mix_columns(f, queries, step / LANES, t, query, b, column, lines);
    }
}

/* Each count of queries is a function of its own, or its loops would not keep their registers. */
typedef void shared_fn(const query_tile *t, size_t query, const cache_block *b, prefetcher *lines);

#define SHARED_BY(count, name)                                                                     \
    static inline void score_##count##_##name(const query_tile *t, size_t query,                   \
                                              const cache_block *b, prefetcher *lines) {           \
        score_queries(count, &format_##name, t, query, *b, lines);                                 \
    }                                                                                              \
    static inline void mix_##count##_##name(const query_tile *t, size_t query,                     \
                                            const cache_block *b, prefetcher *lines) {             \
        mix_queries(count, &format_##name, t, query, *b, lines);                                   \
    }
#define SHARED_KERNELS_OF(name)                                                                    \
    SHARED_BY(1, name) SHARED_BY(2, name) SHARED_BY(3, name) SHARED_BY(4, name)
CACHE_TYPES(SHARED_KERNELS_OF)

#define EACH_COUNT(step, name)                                                                     \
    [SWIGLU_##name] = {IF_KEPT(name, step##_1_##name), IF_KEPT(name, step##_2_##name),             \
                       IF_KEPT(name, step##_3_##name), IF_KEPT(name, step##_4_##name)},
#define SCORE_ENTRY(name) EACH_COUNT(score, name)
#define MIX_ENTRY(name) EACH_COUNT(mix, name)

/* Five queries go as three and two, since one alone would share nothing. */
INLINE void share_rows(shared_fn *const for_count[SHARING_QUERIES], const query_tile *t,
                       const cache_block *b, prefetcher *ahead) {
    for (size_t query = 0, count; query < t->count; query += count) {
        count = t->count - query == SHARING_QUERIES + 1
                    ? 3
                    : min_size(t->count - query, SHARING_QUERIES);
        for_count[count - 1](t, query, b, ahead);
    }
}

static inline void score_by_columns(const query_tile *t, const cache_block *b, prefetcher *ahead) {
    static shared_fn *const scorers[][SHARING_QUERIES] = {CACHE_TYPES(SCORE_ENTRY)};
    share_rows(scorers[b->type], t, b, ahead);
}

static inline void mix_by_columns(const query_tile *t, const cache_block *b, prefetcher *ahead) {
    static shared_fn *const mixers[][SHARING_QUERIES] = {CACHE_TYPES(MIX_ENTRY)};
    share_rows(mixers[b->type], t, b, ahead);
}

/* As numbers with the sign flipped, and a negative one's other bits too, floats are in order. */
INLINE float highest_lane(vf x) {
    const uint32_t top = v_max_across((vu)x ^ ((vu)((vi)x >> 31) | 0x80000000U));
    return float_of(top >> 31 ? top & 0x7FFFFFFF : ~top);
}

/* The queries go through each stage together, so that their long chains overlap. */
static inline void soften_by_columns(const query_tile *tile, size_t rows) {
    const query_tile t = *tile;
    const vi past_end = (vi)v_lane_numbers() >= (int32_t)((rows - 1) % LANES + 1);
    const size_t last = (rows - 1) / LANES * LANES;
    for (size_t q = 0; q < t.count; q++) {
        float *scores = t.scores + q * BLOCK_ROWS;
        vf top =
            (vf)(((vi)v_load(scores + last) & ~past_end) | ((vi)v_splat(-INFINITY) & past_end));
        v_store(scores + last, top);
        for (size_t i = 0; i < last; i += LANES) top = higher_score(top, v_load(scores + i));
        t.shrinks[q] = t.tops[q];
        t.tops[q] = highest_lane(higher_score(top, v_splat(t.tops[q])));
    }
    for (size_t q = 0; q < t.count; q++) {
        float *scores = t.scores + q * BLOCK_ROWS;
        const vf top = v_splat(t.tops[q]);
        vf total = {0};
        for (size_t i = 0; i <= last; i += LANES) {
            const vf weights = weight_under(top, v_load(scores + i));
            v_store(scores + i, weights);
            total += weights;
        }
        t.shrinks[q] = t.shrinks[q] == top[0] ? 1 : weight_under(top, v_splat(t.shrinks[q]))[0];
        t.totals[q] = t.totals[q] * t.shrinks[q] + v_add_across(total);
    }
}

#endif
