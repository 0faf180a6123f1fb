/* The caller's own matrix. Each slice is packed into scratch memory as it is needed. The panel is
 * cut into windows of some slices, and each window is prefetched during the one before. */
#include "gemm/layout.h"

/* The most bytes of a row in a window: enough for DRAM to stream, and two windows fit a 256 KB L2
 * cache. */
enum { WINDOW_BYTES = 2048 };

static bool is_borrowed(const panel *p) { return p->matrix && !p->matrix->packed; }

static size_t window_depth(const panel *p) {
    if (p->matrix->view.transposed) return SLICE;
    const size_t windows = pieces(source_bytes(&p->matrix->format, p->depth), WINDOW_BYTES);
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
    size_t runs = pieces(view->transposed ? depth : p->rows, 4);
    size_t run_bytes = source_bytes(&p->matrix->format, view->transposed ? p->rows : depth);
    const size_t quarter = runs * stride;
    if (run_bytes == stride) {
        run_bytes = quarter;
        runs = 1;
    }
    const bool aligned = (start | (runs > 1 ? stride : quarter)) % CACHE_LINE == 0;
    const size_t lines = pieces(run_bytes, CACHE_LINE) + !aligned;
    return (prefetcher){.address = start,
                        .second = quarter,
                        .third = 2 * quarter,
                        .left_in_run = lines,
                        .runs_after = runs - 1,
                        .run_lines = lines,
                        .gap = stride - lines * CACHE_LINE,
                        .work_per_line = (int64_t)(work / (runs * lines))};
}

static void start_window(panel_walk *walk, size_t offset, size_t strips) {
    const panel *now = &walk->product->weights, *next = &walk->product->next;
    const size_t end = walk->window_end = min_size(offset + window_depth(now), now->depth);
    const uint64_t work = (uint64_t)strips * STRIP * (end - offset) *
                          (walk->work_per_weight + packing_work(&now->matrix->format));
    if (end < now->depth)
        walk->ahead = aim_at_window(now, end, end - offset, work);
    else
        walk->ahead =
            is_borrowed(next) ? aim_at_window(next, 0, window_depth(next), work) : NO_PREFETCHES;
}

static void read_borrowed_slice(panel_walk *walk, size_t offset, packed_slice *slice) {
    const panel *p = &walk->product->weights;
    const size_t depth = min_size(SLICE, p->depth - offset);
    if (offset == walk->window_end) start_window(walk, offset, slice->strips);
    slice->data = walk->scratch->packed;
    slice->stride = round_up(strip_bytes(slice->format, depth), CACHE_LINE);
    for (size_t strip = 0; strip < slice->strips; strip++)
        swiglu_pack_slice(p->matrix, p->row + strip * STRIP, p->column + offset, depth,
                          walk->scratch->packed + strip * slice->stride, &walk->ahead);
}

/* For a few tokens, floats are read where they lie. Whether a row is depends on nothing that the
 * threads can change. */
static size_t floats_in_place(const panel_product *p) {
    const panel *now = &p->weights;
    const size_t rows = now->rows / STRIP * STRIP;
    if (rows == 0 || p->in.tokens > FEW_TOKENS) return 0;
    float_kernels_for(now->matrix)
        ->multiply_rows(&(row_product){.weights = borrowed_at(now->matrix, now->row, now->column),
                                       .stride = now->matrix->view.row_stride_bytes,
                                       .rows = rows,
                                       .depth = now->depth,
                                       .input = input_at(now->matrix, p->in, p->token, 0),
                                       .tokens = p->tokens,
                                       .input_tokens = p->in.tokens,
                                       .sums = p->sums,
                                       .sums_stride = p->sums_stride,
                                       .add = p->add});
    return rows;
}

/* `next` is the strip to prefetch meanwhile. Long blocks are packed a few at a time. */
static void multiply_strip(const panel *now, const panel *next, input in, float *sums,
                           panel_scratch *scratch) {
    enum { STEP = 4 * SLICE };
    const operand *matrix = now->matrix;
    const format *f = &matrix->format;
    const int8_kernels *int8 = swiglu_active_isa()->int8;
    const bool in_place = int8->in_place[f->index];
    const uint64_t work =
        (uint64_t)STRIP * now->depth * (1 + DECODING_WORK + (in_place ? 0 : packing_work(f)));
    prefetcher ahead =
        is_borrowed(next) ? aim_at_window(next, 0, next->depth, work) : NO_PREFETCHES;
    strip_source source = swiglu_source_at(matrix, now->row, 0, now->depth);
    if (in_place) {
        int8->in_place[f->index](&source, in.data, sums, &ahead);
        return;
    }
    slice_product slice = {
        .weights = {.data = scratch->packed, .strips = 1}, .tokens = 1, .sums = sums};
    memset(sums, 0, STRIP * sizeof *sums);
    for (size_t column = 0; column < now->depth; column += STEP) {
        source.data = borrowed_at(matrix, now->row, column);
        source.depth = slice.weights.depth = min_size(STEP, now->depth - column);
        slice.input = input_at(matrix, in, 0, column);
        kernels_for(f)->pack(&source, scratch->packed, &ahead);
        int8->multiply[f->index](&slice, &ahead);
    }
}

/* One int8 token takes a whole strip at a time. The panel product's steps would weigh too much
 * beside so little work, and its windows would leave the L1 cache before they were packed. */
static size_t one_int8_token(const panel_product *p, panel_scratch *scratch) {
    const size_t rows = p->weights.rows / STRIP * STRIP;
    if (p->in.tokens > 1) return 0;
    for (size_t done = 0; done < rows; done += STRIP) {
        const panel now = whole_rows(p->weights.matrix, p->weights.row + done, STRIP);
        panel next = done + STRIP < rows ? whole_rows(now.matrix, now.row + STRIP, STRIP) : p->next;
        next.rows = min_size(next.rows, STRIP);
        multiply_strip(&now, &next, p->in, p->sums + done, scratch);
    }
    return rows;
}

static size_t borrowed_shortcut(const panel_product *p, panel_scratch *scratch) {
    const operand *matrix = p->weights.matrix;
    if (matrix->input == INT8_INPUT) return one_int8_token(p, scratch);
    return matrix->view.transposed || is_quantised(&matrix->format) ? 0 : floats_in_place(p);
}

const layout swiglu_borrowed_layout = {.read_slice = read_borrowed_slice,
                                       .shortcut = borrowed_shortcut};
