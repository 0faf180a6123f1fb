/* One item's way along its rows, a block at a time. */
#include <float.h>
#include <math.h>

#include "attend/sight.h"
#include "base/check.h"
#include "ops/decode.h"

typedef struct item_walk {
    const attention_job *job;
    attention_item item;
    const attention_scratch *scratch;
    const attention_kernels *kernels;
    size_t unit;         /* a tile's count of queries is a multiple of this */
    size_t tile_queries; /* the most */
    size_t head_places; /* the item's queries in whole units: what a cache head has of each array */
    size_t widths[SIDES]; /* of a query and of its sums, with their padding */
    const uint8_t *widened_rows[SIDES][BLOCK_ROWS];
} item_walk;

static bool has_queries_in_lanes(const item_walk *w) { return w->job->method == QUERY_LANES; }

/* A tile starts at a query of one of the item's heads. Both count from the item's first. */
static query_tile tile_at(const item_walk *w, size_t head, size_t query) {
    const attention_scratch *s = w->scratch;
    const size_t place = head * w->head_places + query;
    return (query_tile){.count = min_size(w->tile_queries, w->head_places - query),
                        .queries = s->queries + place * w->widths[KEYS],
                        .tops = s->tops + place,
                        .totals = s->totals + place,
                        .sums = s->sums + place * w->widths[VALUES],
                        .scores = s->scores,
                        .shrinks = s->shrinks};
}

static size_t token_of_query(const item_walk *w, size_t query) {
    return (w->item.query + query) / w->job->group;
}

static size_t head_of_query(const item_walk *w, size_t head, size_t query) {
    return (w->item.head + head) * w->job->group + (w->item.query + query) % w->job->group;
}

/* ---- Before the first block ---- */

static void start_tile(const item_walk *w, size_t head, size_t first) {
    const attention_job *job = w->job;
    const query_tile t = tile_at(w, head, first);
    const size_t width = job->sides[KEYS].width, padded = w->widths[KEYS],
                 count = min_size(t.count, w->item.queries - first);
    const float scale = is_set(job->given.scale) ? job->given.scale : 1 / sqrtf((float)width);
    float *rows = has_queries_in_lanes(w) ? w->scratch->widened[KEYS] : (float *)t.queries;
    if (padded > width || t.count > count) memset(rows, 0, t.count * padded * sizeof *rows);
    for (size_t i = 0; i < count; i++) {
        const float *x = job->x + token_of_query(w, first + i) * job->x_stride +
                         head_of_query(w, head, first + i) * width;
        active_kernels()->scale_rows(
            &(row_copy){.rows = 1, .width = width, .from = x, .to = rows + i * padded}, scale,
            false);
    }
    if (has_queries_in_lanes(w))
        active_kernels()->transpose(&(row_copy){.rows = t.count,
                                                .width = width,
                                                .from = rows,
                                                .from_stride = padded,
                                                .to = (float *)t.queries,
                                                .to_stride = t.count});
    for (size_t i = 0; i < t.count; i++) {
        t.tops[i] = -FLT_MAX; /* as -INFINITY less a hidden score would be NaN */
        t.totals[i] = 0;
    }
    memset(t.sums, 0, t.count * w->widths[VALUES] * sizeof(float));
}

static void start_item(item_walk *w) {
    const size_t lanes = w->kernels->lanes;
    w->unit = has_queries_in_lanes(w) ? lanes : 1;
    w->tile_queries = has_queries_in_lanes(w) ? LANE_TILE_VECTORS * lanes : ITEM_QUERIES;
    w->head_places = round_up(w->item.queries, w->unit);
    for (side_id side = KEYS; side < SIDES; side++) {
        const cache_side *own = &w->job->sides[side];
        const size_t stride = widened_stride(own);
        w->widths[side] = round_up(own->width, has_queries_in_lanes(w) ? ATTENTION_UNIT : lanes);
        for (size_t i = 0; i < BLOCK_ROWS; i++)
            w->widened_rows[side][i] = (const uint8_t *)(w->scratch->widened[side] + i * stride);
    }
    for (size_t head = 0; head < w->item.heads; head++)
        for (size_t query = 0; query < w->item.queries; query += w->tile_queries)
            start_tile(w, head, query);
}

/* ---- Each block ---- */

static bool is_read_in_place(swiglu_type type) {
#define IS_CACHE_TYPE(name) type == SWIGLU_##name ||
    return CACHE_TYPES(IS_CACHE_TYPE) false;
}

/* While a head's rows are multiplied, its share of the next block arrives. Where the item's heads
 * fill their rows, those shares follow each other in memory. */
static prefetcher aim_at_next_block(const item_walk *w, const block_sight *sight, side_id side,
                                    size_t head, size_t work) {
    const attention_job *job = w->job;
    const cache_side *own = &job->sides[side];
    const size_t next = sight->first_row + BLOCK_ROWS;
    const int32_t *indices = job->given.row_indices;
    if (next >= job->rows.end || (indices && indices[next] < 0) ||
        !(sight->any >> (BLOCK_ROWS - 1)))
        return NO_PREFETCHES;
    const uintptr_t start = (uintptr_t)own->data +
                            (indices ? (size_t)indices[next] : next) * own->row_stride +
                            w->item.head * own->head_stride;
    const bool is_one_stream = own->row_stride == w->item.heads * own->head_bytes &&
                               (own->head_stride == own->head_bytes || w->item.heads == 1);
    const size_t stretches = is_one_stream ? 1 : BLOCK_ROWS / 4;
    const size_t quarter = BLOCK_ROWS / 4 * own->row_stride,
                 stretch = BLOCK_ROWS / 4 / stretches * own->head_bytes;
    const uintptr_t address = start + head * (is_one_stream ? stretch : own->head_stride);
    const size_t lines =
        pieces(stretch, CACHE_LINE) + ((address | own->row_stride) % CACHE_LINE != 0);
    return (prefetcher){.address = address,
                        .second = quarter,
                        .third = 2 * quarter,
                        .left_in_stretch = lines,
                        .stretches_after = stretches - 1,
                        .stretch_lines = lines,
                        .gap = own->row_stride - lines * CACHE_LINE,
                        .work_per_line = (int64_t)(work / (stretches * lines)),
                        .level = INTO_L2};
}

/* Gives a head's rows in the form that the method takes, and aims the prefetches for that. */
static cache_block read_side(const item_walk *w, const block_sight *sight, side_id side,
                             size_t head, prefetcher *ahead) {
    const cache_side *own = &w->job->sides[side];
    const cache_block stored = {.type = own->type,
                                .rows = sight->rows[side],
                                .offset = (w->item.head + head) * own->head_stride,
                                .count = sight->count,
                                .width = own->width};
    const bool widens =
        has_queries_in_lanes(w) || own->width != w->widths[side] || !is_read_in_place(own->type);
    *ahead =
        aim_at_next_block(w, sight, side, head,
                          sight->count * own->width * (w->head_places + widens * WIDENING_WORK));
    if (!widens) return stored;
    float *to = w->scratch->widened[side];
    const size_t stride = widened_stride(own);
    if (is_read_in_place(own->type))
        w->kernels->widen(&stored, to, stride, ahead);
    else
        for (size_t i = 0; i < stored.count; i++, to += stride) {
            swiglu_decode_row(
                &(swiglu_matrix){.data = stored.rows[i] + stored.offset, .type = own->type}, 0,
                own->width, to);
            memset(to + own->width, 0, (w->widths[side] - own->width) * sizeof *to);
        }
    return (cache_block){.type = SWIGLU_F32,
                         .rows = w->widened_rows[side],
                         .count = stored.count,
                         .width = has_queries_in_lanes(w) ? own->width : w->widths[side]};
}

static void add_block(const item_walk *w, const block_sight *sight, size_t head) {
    const attention_job *job = w->job;
    const attention_method *method = &w->kernels->methods[job->method];
    const bool in_lanes = has_queries_in_lanes(w);
    prefetcher ahead[SIDES];
    const cache_block keys = read_side(w, sight, KEYS, head, &ahead[KEYS]);
    const cache_block values = read_side(w, sight, VALUES, head, &ahead[VALUES]);
    for (size_t query = 0; query < w->item.queries; query += w->tile_queries) {
        const query_tile t = tile_at(w, head, query);
        const size_t first = w->item.query + query,
                     count = min_size(t.count, w->item.queries - query);
        if (!swiglu_queries_see(job, sight, first, count)) continue;
        method->score(&t, &keys, &ahead[KEYS]);
        if (is_set(job->given.soft_cap))
            w->kernels->cap(t.count * (in_lanes ? sight->count : BLOCK_ROWS), t.scores,
                            job->given.soft_cap);
        swiglu_mask_scores(job, sight, first, count, t.scores, in_lanes ? 1 : BLOCK_ROWS,
                           in_lanes ? t.count : 1);
        method->soften(&t, sight->count);
        method->mix(&t, &values, &ahead[VALUES]);
    }
}

/* Gives whether some token met a row that only others see. */
static bool add_blocks(const item_walk *w) {
    const attention_job *job = w->job;
    const row_range seen =
        rows_in_sight(job, token_of_query(w, 0), token_of_query(w, w->item.queries - 1));
    const size_t begin = job->rows.begin + w->item.split * job->split_rows;
    const size_t end = min_size(seen.end, begin + job->split_rows);
    bool met_hidden_rows = false;
    block_sight sight;
    for (size_t row = max_size(begin, seen.begin - seen.begin % BLOCK_ROWS); row < end;
         row += BLOCK_ROWS) {
        if (!swiglu_look_at_block(job, w->item, row, &sight)) continue;
        met_hidden_rows |= sight.all != sight.any;
        for (size_t head = 0; head < w->item.heads; head++) add_block(w, &sight, head);
    }
    return met_hidden_rows;
}

/* ---- After the last ---- */

static bool are_finite(size_t n, const float *values) {
    return isfinite(active_kernels()->dot(n, values, values, NULL));
}

/* Hands on each query's softmax, but marks those that a hidden row may have spoilt. */
static void finish_tile(const item_walk *w, size_t head, size_t first, bool *is_spoilt) {
    const attention_job *job = w->job;
    const query_tile t = tile_at(w, head, first);
    const size_t width = job->sides[VALUES].width;
    const float *sums = t.sums;
    if (has_queries_in_lanes(w)) {
        sums = w->scratch->widened[VALUES];
        active_kernels()->transpose(&(row_copy){.rows = width,
                                                .width = t.count,
                                                .from = t.sums,
                                                .from_stride = t.count,
                                                .to = (float *)sums,
                                                .to_stride = w->widths[VALUES]});
    }
    for (size_t i = 0; i < min_size(t.count, w->item.queries - first);
         i++, sums += w->widths[VALUES]) {
        if (is_spoilt && (is_spoilt[first + i] = !are_finite(width, sums))) continue;
        const size_t token = token_of_query(w, first + i),
                     own_head = head_of_query(w, head, first + i);
        const size_t place = (token * job->given.heads + own_head) * job->splits + w->item.split;
        const running_softmax result = {.top = t.tops[i], .total = t.totals[i], .sums = sums};
        if (job->splits == 1) {
            swiglu_merge_splits(job, token, own_head, &result);
        } else {
            job->results[place] = result;
            job->results[place].sums =
                memcpy(job->result_sums + place * width, sums, width * sizeof *sums);
        }
    }
}

/* `is_spoilt` is [heads][queries]. Gives false if it was not filled in, as none can be. */
static bool walk_item(item_walk *w, bool *is_spoilt) {
    start_item(w);
    const bool is_at_risk = add_blocks(w);
    for (size_t head = 0; head < w->item.heads; head++)
        for (size_t query = 0; query < w->item.queries; query += w->tile_queries)
            finish_tile(w, head, query, is_at_risk ? is_spoilt + head * w->item.queries : NULL);
    return is_at_risk;
}

/* A weight of 0 does not hide a value that is NaN or infinite. A query that may have met one goes
 * again by itself, and then meets only the rows that it sees. */
void swiglu_attend_item(const attention_job *job, attention_item item,
                        const attention_scratch *scratch) {
    item_walk w = {
        .job = job, .item = item, .scratch = scratch, .kernels = active_kernels()->attention};
    bool is_spoilt[ITEM_QUERIES] = {0};
    if (!walk_item(&w, is_spoilt)) return;
    for (size_t i = 0; i < item.heads * item.queries; i++) {
        if (!is_spoilt[i]) continue;
        w.item = (attention_item){.head = item.head + i / item.queries,
                                  .heads = 1,
                                  .query = item.query + i % item.queries,
                                  .queries = 1,
                                  .split = item.split};
        walk_item(&w, is_spoilt);
    }
}
