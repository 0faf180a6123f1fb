#include "gemm/panel.h"

#include "gemm/lookahead.h"

enum {
    /* Packing or decoding a slice takes about as long as multiplying it by this many tokens. */
    CONVERSION_COST = 3
};

static const product_kernels *products_for(const operand *matrix) {
    const isa *level = swiglu_active_isa();
    if (matrix->input == INT8_INPUT) return level->int8;
    return matrix->input == BF16_INPUT ? level->bf16 : &level->kernels->f32;
}

static bool needs_decoding(const operand *matrix, size_t tokens) {
    if (matrix->input == INT8_INPUT || matrix->input == BF16_INPUT ||
        matrix->view.type == SWIGLU_F32)
        return false;
    return tokens >= (matrix->format.coding == NOT_CODED ? active_kernels()->widen_from_tokens : 2);
}

/* Multiplies the slice `offset` columns into the panel, and prefetches `lines` lines meanwhile. */
static void multiply_slice(const panel_product *p, size_t offset, size_t lines, prefetcher *ahead,
                           panel_scratch *scratch) {
    const operand *matrix = p->weights.matrix;
    const size_t column = p->weights.column + offset;
    const size_t depth = min_size(SLICE, p->weights.depth - offset);
    slice_product slice = {.type = matrix->view.type,
                           .strips = pieces(p->weights.rows, STRIP),
                           .depth = depth + depth % 2,
                           .input = input_at(matrix, p->in, p->token, offset),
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
            active_kernels()->decode(slice.type, slice.weights + strip * slice.strip_stride,
                                     slice.depth, scratch->decoded + strip * STRIP * SLICE, ahead);
        }
        slice.type = SWIGLU_F32;
        slice.weights = (const uint8_t *)scratch->decoded;
        slice.strip_stride = sizeof(float) * STRIP * SLICE;
    }
    ahead->quota = lines - conversions * slice.strips * lines_per_strip;
    products_for(matrix)->multiply(&slice, ahead);
}

/* Decided by nothing that the number of threads can change: both halves of a panel agree. */
static bool reads_rows_in_place(const panel_product *p) {
    const operand *matrix = p->weights.matrix;
    return p->in.tokens <= (matrix->format.coding == NOT_CODED ? FEW_TOKENS : 1) &&
           !matrix->packed && !matrix->view.transposed &&
           round_up(p->weights.row + 1, PANEL) <= matrix->rows && p->weights.depth % BLOCK == 0;
}

static void multiply_rows_in_place(const panel_product *p) {
    const panel *now = &p->weights;
    const panel *next = p->next.matrix && !p->next.matrix->packed ? &p->next : now;
    const row_product rows = {
        .weights = swiglu_source_at(now->matrix, now->row, now->column, now->depth),
        .rows = now->rows,
        .next = (uintptr_t)swiglu_source_at(next->matrix, next->row, next->column, 0).data,
        .input = p->in.data,
        .tokens = p->tokens,
        .block_stride = p->in.tokens,
        .sums = p->sums,
        .sums_stride = p->sums_stride,
        .add = p->add};
    products_for(now->matrix)->multiply_rows(&rows);
}

void swiglu_multiply_panel(const panel_product *product, panel_scratch *scratch) {
    if (reads_rows_in_place(product)) {
        multiply_rows_in_place(product);
        return;
    }
    const panel *now = &product->weights;
    const size_t window = swiglu_window_depth(now);
    for (size_t start = 0; start < now->depth; start += window) {
        const size_t end = min_size(start + window, now->depth);
        prefetcher ahead = swiglu_look_ahead(product, end);
        size_t lines = ahead.quota;
        const size_t per_slice = now->matrix->packed
                                     ? pieces(strip_bytes(&now->matrix->format, SLICE), CACHE_LINE)
                                     : pieces(lines * SLICE, end - start);
        for (size_t offset = start; offset < end; offset += SLICE) {
            const size_t share = offset + SLICE < end ? min_size(per_slice, lines) : lines;
            multiply_slice(product, offset, share, &ahead, scratch);
            lines -= share;
        }
    }
}
