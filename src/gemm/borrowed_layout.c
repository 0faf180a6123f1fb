/* The caller's own matrix. Each slice is packed into scratch memory as it is needed. The panel is
 * cut into windows of some slices, and each window is prefetched during the one before. */
#include "gemm/layout.h"

static bool is_borrowed(const panel *p) { return p->matrix && !p->matrix->packed; }

static size_t window_depth(const panel *p, size_t row_bytes) {
    if (p->matrix->view.transposed) return SLICE;
    const size_t windows = pieces(source_bytes(&p->matrix->format, p->depth), row_bytes);
    return round_up(windows == 1 ? p->depth : pieces(p->depth, windows), SLICE);
}

/* The window of up to `most` columns that starts `offset` columns into a panel, spread over this
 * much work. Each of the four streams takes a quarter of its rows, or of its columns if it is
 * transposed. */
static prefetcher aim_at_window(const panel *p, size_t offset, size_t most, uint64_t work) {
    const swiglu_matrix *view = &p->matrix->view;
    const size_t depth = min_size(most, p->depth - offset);
    const size_t stride = view->row_stride_bytes;
    const uintptr_t start = (uintptr_t)borrowed_at(p->matrix, p->row, p->column + offset);
    size_t stretches = pieces(view->transposed ? depth : p->rows, 4);
    size_t stretch_bytes = source_bytes(&p->matrix->format, view->transposed ? p->rows : depth);
    const size_t quarter = stretches * stride;
    if (stretch_bytes == stride) {
        stretch_bytes = quarter;
        stretches = 1;
    }
    const bool aligned = (start | (stretches > 1 ? stride : quarter)) % CACHE_LINE == 0;
    const size_t lines = pieces(stretch_bytes, CACHE_LINE) + !aligned;
    return (prefetcher){.address = start,
                        .second = quarter,
                        .third = 2 * quarter,
                        .left_in_stretch = lines,
                        .stretches_after = stretches - 1,
                        .stretch_lines = lines,
                        .gap = stride - lines * CACHE_LINE,
                        .work_per_line = (int64_t)(work / max_size(stretches * lines, 1))};
}

static void start_window(panel_walk *walk, size_t offset, size_t strips) {
    const panel *now = &walk->product->weights, *next = &walk->product->next;
    const size_t lead = walk->plan.lead;
    const size_t end = walk->window_end = min_size(offset + window_depth(now, lead), now->depth);
    const uint64_t work = (uint64_t)strips * STRIP * (end - offset) *
                          (walk->work_per_weight + packing_work(&now->matrix->format));
    if (end < now->depth)
        walk->ahead = aim_at_window(now, end, end - offset, work);
    else
        walk->ahead = is_borrowed(next) ? aim_at_window(next, 0, window_depth(next, lead), work)
                                        : NO_PREFETCHES;
    walk->ahead.level = walk->plan.level;
}

static void read_borrowed_slice(panel_walk *walk, size_t offset, packed_slice *slice) {
    const panel *p = &walk->product->weights;
    const size_t depth = min_size(slice->depth, p->depth - offset);
    if (walk->plan.lead && offset >= walk->window_end) start_window(walk, offset, slice->strips);
    /* The first block's codes then start at a cache line, and no load or store of them is split. */
    uint8_t *const strips =
        walk->scratch->packed + walk->kept_bytes + head_bytes(slice->format) % CACHE_LINE;
    slice->data = strips;
    slice->stride =
        max_size(round_up(strip_bytes(slice->format, depth), CACHE_LINE), walk->least_stride);
    for (size_t strip = 0; strip < slice->strips; strip++)
        swiglu_pack_slice(p->matrix, p->row + strip * STRIP, p->column + offset, depth,
                          strips + strip * slice->stride, &walk->ahead);
}

static prefetcher aim_at_borrowed_slice(const panel *p, size_t offset, uint64_t work) {
    prefetcher ahead = aim_at_window(p, offset, SLICE, work);
    ahead.level = INTO_L2;
    return ahead;
}

const layout swiglu_borrowed_layout = {.read_slice = read_borrowed_slice,
                                       .aim_at_slice = aim_at_borrowed_slice};
