/* Strips one after another, each with all of its columns. A panel's strips are read side by side,
 * with the prefetches a fixed lead ahead in each; at their ends that lead goes on into the next
 * panel's. */
#include "gemm/layout.h"

prefetcher swiglu_follow_strips(const panel_walk *walk, size_t strips) {
    const panel *now = &walk->product->weights, *next = &walk->product->next;
    const size_t stride = now->matrix->view.row_stride_bytes;
    const size_t lead = min_size(walk->plan.lead, stride);
    if (lead == 0) return NO_PREFETCHES;
    const uint64_t work = (uint64_t)strips * STRIP * now->depth *
                          (walk->work_per_weight + layout_of(now->matrix)->work_per_weight);
    prefetcher ahead = {.address = (uintptr_t)packed_strip(now, 0) + lead,
                        .second = strips > 1 ? stride : 0,
                        .third = strips > 2 ? 2 * stride : 0,
                        /* One more, as a strip need not start at a line. */
                        .left_in_stretch = pieces(stride - lead, CACHE_LINE) + 1,
                        .work_per_line = (int64_t)(work / (stride / CACHE_LINE + 2)),
                        .level = walk->plan.level};
    if (next->matrix && next->matrix->packed && next->matrix->view.row_stride_bytes == stride) {
        ahead.gap =
            (uintptr_t)packed_strip(next, 0) - (ahead.address + ahead.left_in_stretch * CACHE_LINE);
        ahead.stretch_lines = pieces(lead, CACHE_LINE);
        ahead.stretches_after = 1;
    }
    return ahead;
}

prefetcher swiglu_aim_at_strips(const panel *p, size_t offset, uint64_t work) {
    const layout *own = layout_of(p->matrix);
    const format *f = &p->matrix->format;
    const size_t stride = p->matrix->view.row_stride_bytes;
    const size_t lines =
        pieces(own->strip_bytes(f, min_size(SLICE, p->depth - offset)), CACHE_LINE) + 1;
    return (prefetcher){.address = (uintptr_t)packed_strip(p, 0) + own->strip_bytes(f, offset),
                        .second = stride,
                        .third = 2 * stride,
                        .left_in_stretch = lines,
                        .work_per_line = (int64_t)(work / lines),
                        .level = INTO_L2};
}

/* A packed panel starts at column 0. */
static void read_packed_slice(panel_walk *walk, size_t offset, packed_slice *slice) {
    const panel *p = &walk->product->weights;
    if (offset == 0) walk->ahead = swiglu_follow_strips(walk, slice->strips);
    slice->data = packed_strip(p, 0) + strip_bytes(slice->format, offset);
    slice->stride = p->matrix->view.row_stride_bytes;
}

const layout swiglu_packed_layout = {.read_slice = read_packed_slice,
                                     .aim_at_slice = swiglu_aim_at_strips,
                                     .strip_bytes = strip_bytes};
