#include "gemm/low_rank.h"

#include "gemm/f32_strips.h"

static size_t span_sums_stride(const low_rank *adapter) { return round_up(adapter->a.rows, STRIP); }

static float *span_sums_at(const low_rank *adapter, size_t span, size_t token) {
    return adapter->span_sums + (span * adapter->in.tokens + token) * span_sums_stride(adapter);
}

/* `column` starts a slice. */
static float *shrunk_at(input shrunk, size_t token, size_t column) {
    return (float *)shrunk.data + column * shrunk.tokens + token * SLICE;
}

void swiglu_take_low_rank_memory(arena *space, low_rank *adapter) {
    const size_t column_bytes = adapter->in.tokens * sizeof(float);
    const size_t sums = saturating_product(spans_of(adapter), span_sums_stride(adapter));
    adapter->span_sums = take(space, saturating_product(sums, column_bytes));
    adapter->shrunk =
        f32_input(take(space, saturating_product(round_up(adapter->a.rows, SLICE), column_bytes)),
                  adapter->in.tokens);
}

static panel panel_of_span(const operand *a, size_t span, size_t row) {
    panel p = whole_rows(a, row, PANEL);
    p.column = span * SPAN_COLUMNS;
    p.depth = min_size(SPAN_COLUMNS, a->depth - p.column);
    return p;
}

void swiglu_shrink_span(const low_rank *adapter, size_t span, size_t tokens, bool goes_on,
                        panel_scratch *scratch) {
    const operand *a = &adapter->a;
    for (size_t row = 0; row < a->rows; row += PANEL) {
        panel_product p = {
            .weights = panel_of_span(a, span, row),
            .in = f32_input(input_at(a, adapter->in, 0, span * SPAN_COLUMNS), adapter->in.tokens),
            .tokens = tokens,
            .sums = span_sums_at(adapter, span, 0) + row,
            .sums_stride = span_sums_stride(adapter),
            .needs_packed_bits = true};
        if (row + PANEL < a->rows)
            p.next = panel_of_span(a, span, row + PANEL);
        else if (goes_on)
            p.next = panel_of_span(a, span + 1, 0);
        swiglu_multiply_panel(&p, scratch);
    }
}

void swiglu_add_up_spans(const low_rank *adapter, size_t begin, size_t end) {
    const size_t rank = adapter->a.rows;
    for (size_t column = 0; column < rank; column += SLICE) {
        row_copy rows = {.rows = end - begin,
                         .width = min_size(SLICE, rank - column),
                         .from_stride = span_sums_stride(adapter),
                         .to = shrunk_at(adapter->shrunk, begin, column),
                         .to_stride = SLICE};
        for (size_t span = 0; span < spans_of(adapter); span++) {
            rows.from = span_sums_at(adapter, span, begin) + column;
            active_kernels()->scale_rows(&rows, adapter->scale, span > 0);
        }
        pad_input(rows.to, rows.rows, rows.width, sizeof(float));
    }
}

/* A strip at a time, because a CPU drops the prefetches that it has no room for. */
static void prefetch_expansion_strip(expansion_rows next, size_t row) {
    const size_t row_bytes = next.rank * sizeof(float);
    const size_t end = min_size(row + STRIP, next.rows) * row_bytes;
    for (size_t offset = row * row_bytes; offset < end; offset += CACHE_LINE)
        prefetch_line((uintptr_t)next.b + offset, INTO_L1);
}

/* B's rows are short, and the packer would first copy them to pad them. A transpose makes the same
 * strips. */
void swiglu_add_expansion(expansion_rows now, expansion_rows next, input shrunk, size_t token,
                          size_t tokens, float *sums, panel_scratch *scratch) {
    for (size_t column = 0; column < now.rank; column += SLICE) {
        const size_t width = min_size(SLICE, now.rank - column);
        const size_t depth = round_up(width, 2);
        for (size_t row = 0; row < now.rows; row += STRIP) {
            const size_t height = min_size(STRIP, now.rows - row);
            const float *from = now.b + row * now.rank + column;
            float *strip = scratch->decoded + row * depth;
            if (column == 0) prefetch_expansion_strip(next, row);
            if (height < STRIP || width < depth) memset(strip, 0, sizeof(float) * STRIP * depth);
            active_kernels()->transpose(&(row_copy){height, width, from, now.rank, strip, STRIP});
        }
        multiply_f32_strips(
            &(slice_product){.weights = f32_strips(scratch->decoded, now.rows, depth),
                             .input = shrunk_at(shrunk, token, column),
                             .tokens = tokens,
                             .sums = sums,
                             .sums_stride = PANEL,
                             .add = true});
    }
}
