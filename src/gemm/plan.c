#include "gemm/plan.h"

#include "gemm/layout.h"

const kernel_entry swiglu_kernels[KERNEL_COUNT] = {
    [FLOAT_ROWS] = {"float rows", FROM_ROWS, .strips = 1, .tokens = ROW_TOKENS},
    [COMPRESSED_TILES] = {"compressed tiles", FROM_COMPRESSED_STRIPS, .strips = STRIPS},
    [FLOAT_TILES] = {"float tiles", FROM_STRIPS, .strips = 1},
    [DECODED_TILES] = {"decoded tiles", FROM_STRIPS, .strips = 1},
    [WIDENED_TILES] = {"widened tiles", FROM_STRIPS, .strips = 1},
    [INT8_HELD] = {"int8 held", FROM_STRIPS, .strips = 2},
    [INT8_DIRECT] = {"int8 direct", FROM_STRIPS, .strips = 1},
    [INT8_MATRICES] = {"int8 matrices", FROM_STRIPS, .strips = 1},
    [INT8_TILES] = {"int8 tiles", FROM_STRIPS, .strips = 1},
};

bool swiglu_kernel_takes(kernel_id kernel, const panel_product *p) {
    const kernel_entry *entry = &swiglu_kernels[kernel];
    const operand *matrix = p->weights.matrix;
    if (!products_for(matrix)->of[kernel]) return false;
    if (entry->tokens && p->in.tokens > entry->tokens) return false;
    if (pieces(p->weights.rows, STRIP) % entry->strips) return false;
    if (entry->source == FROM_COMPRESSED_STRIPS) return matrix->compressed;
    return entry->source == FROM_STRIPS ||
           (!matrix->packed && !matrix->view.transposed && !p->needs_packed_bits);
}

/* The most tokens for which a kernel is preferred to those after it in the table. */
static size_t most_tokens_for(kernel_id kernel, const operand *matrix, const tuning *row) {
    const format *f = &matrix->format;
    const size_t *most = row->most_tokens;
    switch (kernel) {
    case FLOAT_ROWS: return most[FLOAT_ROW_TOKENS];
    case COMPRESSED_TILES: return most[COMPRESSED_TOKENS];
    case FLOAT_TILES: return most[f->block_bytes == 1 ? FLOAT_8_TOKENS : FLOAT_16_TOKENS];
    case DECODED_TILES: return most[DECODED_TOKENS];
    case INT8_HELD: return most[HELD_TOKENS];
    case INT8_DIRECT:
        return most[swiglu_active_isa()->int8->has_wide_codes(f) ? DIRECT_WIDE_TOKENS
                                                                 : DIRECT_TOKENS];
    default: return SIZE_MAX;
    }
}

/* The first kernel that takes the product and pays or, if none pays, the last that takes it. Where
 * the choice changes bits, it goes by the whole input, which the threads cannot change. */
static kernel_id choose_kernel(const panel_product *p, const tuning *row) {
    const products *built = products_for(p->weights.matrix);
    kernel_id chosen = KERNEL_COUNT;
    for (kernel_id kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        if (!built->of[kernel] || !swiglu_kernel_takes(kernel, p)) continue;
        chosen = kernel;
        const size_t tokens = swiglu_kernels[kernel].source == FROM_ROWS ? p->in.tokens : p->tokens;
        if (tokens <= most_tokens_for(kernel, p->weights.matrix, row)) break;
    }
    return chosen;
}

static size_t choose_height(const panel_product *p, const tuning *row) {
    const operand *matrix = p->weights.matrix;
    const bool by_strips = !matrix->packed && matrix->input == INT8_INPUT &&
                           p->tokens <= row->most_tokens[BORROWED_STRIP_TOKENS];
    return by_strips ? STRIP : PANEL;
}

static size_t choose_lead(const panel_product *p, size_t height, const tuning *row) {
    const operand *matrix = p->weights.matrix;
    const format *f = &matrix->format;
    if (!matrix->packed) return row->window_bytes / height;
    const size_t slice = layout_of(matrix)->strip_bytes(f, min_size(SLICE, p->weights.depth));
    if (matrix->compressed || p->tokens > row->most_tokens[ONE_PASS_TOKENS]) return slice;
    if (!is_quantised(f)) return min_size(row->float_lead, slice);
    /* But for one int8 token, a strip's whole slice is decoded at once. */
    if (p->tokens > 1 || matrix->input != INT8_INPUT) return slice;
    return min_size(max_size(row->block_lead, strip_bytes(f, f->block_length)), slice);
}

product_plan swiglu_choose_plan(const panel_product *product, const tuning *row) {
    const size_t height = choose_height(product, row);
    panel_product first = *product;
    first.weights.rows = min_size(first.weights.rows, height);
    return (product_plan){choose_kernel(&first, row), height, choose_lead(product, height, row)};
}
