#include "gemm/lookahead.h"

enum {
    /* Borrowed rows are prefetched in runs of up to this many bytes: long enough for DRAM to
     * stream, and two windows of PANEL runs fit a 256 KB L2 cache. */
    LONGEST_RUN = 2048,
    /* How far ahead to read floats and quantised blocks that are used once. Further is slower. */
    FLOAT_LEAD = 1024,
    BLOCK_LEAD = 2048
};

size_t swiglu_window_depth(const panel *p) {
    if (p->matrix->packed) return p->depth;
    if (p->matrix->view.transposed) return SLICE;
    const size_t windows = pieces(source_bytes(&p->matrix->format, p->depth), LONGEST_RUN);
    return round_up(pieces(p->depth, windows), SLICE);
}

static uintptr_t first_strip(const panel *p) {
    const swiglu_matrix *view = &p->matrix->view;
    return (uintptr_t)view->data + p->row / STRIP * view->row_stride_bytes;
}

/* More tokens go over a slice several times, so all of the next must arrive meanwhile. */
static size_t lead_bytes(const panel *p, size_t tokens) {
    const format *f = &p->matrix->format;
    const size_t slice = strip_bytes(f, min_size(SLICE, p->depth));
    if (tokens > active_kernels()->single_pass_tokens) return slice;
    if (f->coding == NOT_CODED) return min_size(FLOAT_LEAD, slice);
    /* Decoding to f32 takes a strip's whole slice at once. */
    if (p->matrix->input != INT8_INPUT) return slice;
    /* A block's planes are not read in order, so the lead covers a whole one. */
    return min_size(max_size(BLOCK_LEAD, strip_bytes(f, f->block_length)), slice);
}

/* A packed panel has whole rows. Run ahead within its strips, then jump to the next panel's. */
static prefetcher follow_strips(const panel_product *product) {
    const panel *now = &product->weights;
    const panel *next = &product->next;
    const size_t stride = now->matrix->view.row_stride_bytes;
    const uintptr_t start = first_strip(now) + lead_bytes(now, product->tokens);
    const size_t own = pieces(first_strip(now) + stride - start, CACHE_LINE) + 1;
    prefetcher ahead = {
        .address = start, .stream_stride = stride, .left_in_run = own, .quota = own};
    if (next->matrix && next->matrix->packed && next->matrix->view.row_stride_bytes == stride) {
        ahead.gap = first_strip(next) - (start + own * CACHE_LINE);
        ahead.quota += pieces(lead_bytes(next, product->tokens), CACHE_LINE);
    }
    return ahead;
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

/* The window that starts `offset` columns into a borrowed panel. */
static prefetcher aim_at_window(const panel *p, size_t offset) {
    const format *f = &p->matrix->format;
    const uintptr_t data = (uintptr_t)p->matrix->view.data;
    const size_t stride = p->matrix->view.row_stride_bytes;
    const size_t column = p->column + offset;
    const size_t depth = min_size(swiglu_window_depth(p), p->depth - offset);
    if (p->matrix->view.transposed)
        return aim_at_runs(data + column * stride + source_bytes(f, p->row),
                           pieces(depth, STRIPS) * stride, pieces(depth, STRIPS),
                           source_bytes(f, p->rows), stride);
    return aim_at_runs(data + p->row * stride + source_bytes(f, column), STRIP * stride, STRIP,
                       source_bytes(f, depth), stride);
}

prefetcher swiglu_look_ahead(const panel_product *product, size_t end) {
    const panel *next = &product->next;
    if (product->weights.matrix->packed) return follow_strips(product);
    if (end < product->weights.depth) return aim_at_window(&product->weights, end);
    return next->matrix && !next->matrix->packed ? aim_at_window(next, 0) : (prefetcher){0};
}
