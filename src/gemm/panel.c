#include "gemm/panel.h"

enum {
    /* Borrowed rows are prefetched in runs of up to this many bytes: long enough for DRAM to
     * stream, and two windows of PANEL runs fit a 256 KB L2 cache. */
    LONGEST_RUN = 2048,
    /* From this many tokens on, 16-bit weights are widened once rather than in every tile. */
    WIDEN_FROM_TOKENS = 48,
    /* Packing or decoding a slice takes about as long as multiplying it by this many tokens. */
    CONVERSION_COST = 3
};

/* A window is the columns that are prefetched together, while the window before is multiplied. */
static size_t window_depth(const panel *p) {
    if (p->matrix->packed || p->matrix->view.transposed) return SLICE;
    const size_t windows = pieces(source_bytes(&p->matrix->format, p->depth), LONGEST_RUN);
    return round_up(pieces(p->depth, windows), SLICE);
}

static prefetcher aim_at_runs(uintptr_t start, size_t stream_stride, size_t runs, size_t run_bytes,
                              size_t run_stride) {
    if (run_bytes == run_stride) {
        run_bytes *= runs;
        runs = 1;
    }
    const bool aligned = (start | stream_stride | (runs > 1 ? run_stride : 0)) % CACHE_LINE == 0;
    const size_t lines = pieces(run_bytes, CACHE_LINE) + !aligned;
    return (prefetcher){.address = start,
                        .stream_stride = stream_stride,
                        .left_in_run = lines,
                        .run_lines = lines,
                        .gap = run_stride - lines * CACHE_LINE,
                        .quota = runs * lines};
}

/* The window that starts `offset` columns into the panel. */
static prefetcher aim_at(const panel *p, size_t offset, size_t window) {
    const format *f = &p->matrix->format;
    const uintptr_t data = (uintptr_t)p->matrix->view.data;
    const size_t stride = p->matrix->view.row_stride_bytes;
    const size_t column = p->column + offset;
    const size_t depth = min_size(window, p->depth - offset);
    if (p->matrix->packed)
        return aim_at_runs(data + p->row / STRIP * stride + strip_bytes(f, column), stride, 1,
                           strip_bytes(f, depth), 0);
    if (p->matrix->view.transposed)
        return aim_at_runs(data + column * stride + source_bytes(f, p->row),
                           pieces(depth, STRIPS) * stride, pieces(depth, STRIPS),
                           source_bytes(f, p->rows), stride);
    return aim_at_runs(data + p->row * stride + source_bytes(f, column), STRIP * stride, STRIP,
                       source_bytes(f, depth), stride);
}

static bool needs_decoding(const operand *matrix, size_t tokens) {
    if (matrix->int8 || matrix->view.type == SWIGLU_F32) return false;
    return tokens >= (matrix->format.coding == NOT_CODED ? WIDEN_FROM_TOKENS : 2);
}

/* Multiplies the slice `offset` columns into the panel, and prefetches `lines` lines meanwhile. */
static void multiply_slice(const panel_product *p, size_t offset, size_t lines, prefetcher *ahead,
                           panel_scratch *scratch) {
    const isa *level = swiglu_active_isa();
    const operand *matrix = p->weights.matrix;
    const size_t column = p->weights.column + offset;
    const size_t depth = min_size(SLICE, p->weights.depth - offset);
    slice_product slice = {.type = matrix->view.type,
                           .strips = pieces(p->weights.rows, STRIP),
                           .depth = depth + depth % 2,
                           .input = matrix->int8 ? (void *)int8_input_at(p->in, p->token, offset)
                                                 : (void *)float_input_at(p->in, p->token, offset),
                           .tokens = p->tokens,
                           .block_stride = p->in.tokens,
                           .sums = p->sums,
                           .sums_stride = p->sums_stride,
                           .add = p->add || offset > 0};
    const bool decodes = needs_decoding(matrix, p->tokens);
    const size_t conversions = (size_t)decodes + !matrix->packed;
    const size_t lines_per_strip =
        conversions
            ? lines * CONVERSION_COST / ((conversions * CONVERSION_COST + p->tokens) * STRIPS)
            : 0;

    if (matrix->packed) {
        slice.strip_stride = matrix->view.row_stride_bytes;
        slice.weights = (const uint8_t *)matrix->view.data +
                        p->weights.row / STRIP * slice.strip_stride +
                        strip_bytes(&matrix->format, column);
    } else {
        slice.strip_stride = round_up(strip_bytes(&matrix->format, depth), CACHE_LINE);
        slice.weights = scratch->packed;
        for (size_t strip = 0; strip < slice.strips; strip++) {
            ahead->quota = lines_per_strip;
            swiglu_pack_slice(matrix, p->weights.row + strip * STRIP, column, depth,
                              scratch->packed + strip * slice.strip_stride, ahead);
        }
    }
    if (decodes) {
        for (size_t strip = 0; strip < slice.strips; strip++) {
            ahead->quota = lines_per_strip;
            level->kernels->decode(slice.type, slice.weights + strip * slice.strip_stride,
                                   slice.depth, scratch->decoded + strip * STRIP * SLICE, ahead);
        }
        slice.type = SWIGLU_F32;
        slice.weights = (const uint8_t *)scratch->decoded;
        slice.strip_stride = sizeof(float) * STRIP * SLICE;
    }
    ahead->quota = lines - conversions * slice.strips * lines_per_strip;
    (matrix->int8 ? level->multiply_int8 : level->kernels->multiply)(&slice, ahead);
}

void swiglu_multiply_panel(const panel_product *product, panel_scratch *scratch) {
    const panel *now = &product->weights;
    const size_t window = window_depth(now);
    for (size_t start = 0; start < now->depth; start += window) {
        const size_t end = min_size(start + window, now->depth);
        prefetcher ahead = {0};
        if (end < now->depth)
            ahead = aim_at(now, end, window);
        else if (product->next.matrix)
            ahead = aim_at(&product->next, 0, window_depth(&product->next));
        const size_t lines = pieces(ahead.quota, pieces(end - start, SLICE));
        for (size_t offset = start; offset < end; offset += SLICE)
            multiply_slice(product, offset, lines, &ahead, scratch);
    }
}
