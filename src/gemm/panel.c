#include "gemm/layout.h"

static bool is_widened(const operand *matrix, size_t tokens) {
    return matrix->input != INT8_INPUT && tokens >= float_kernels_for(matrix)->widen_from_tokens;
}

static multiply_fn *kernel_for(const operand *matrix, size_t tokens) {
    if (is_widened(matrix, tokens)) return kernels_for(&format_F32)->multiply;
    if (matrix->input != INT8_INPUT) return float_kernels_for(matrix)->multiply;
    return swiglu_active_isa()->int8->multiply[matrix->format.index];
}

static size_t work_per_weight(const operand *matrix, size_t tokens) {
    if (!is_quantised(&matrix->format))
        return tokens + (is_widened(matrix, tokens) ? WIDENING_WORK : 0);
    return tokens + DECODING_WORK + (matrix->input == INT8_INPUT ? 0 : WIDENING_WORK);
}

static void widen_slice(packed_slice *slice, float *to, prefetcher *ahead) {
    for (size_t strip = 0; strip < slice->strips; strip++)
        kernels_for(slice->format)->widen(slice, strip, to + strip * STRIP * SLICE, ahead);
    slice->data = (const uint8_t *)to;
    slice->stride = sizeof(float) * STRIP * SLICE;
}

void swiglu_multiply_slices(const panel_product *product, panel_scratch *scratch) {
    const panel *weights = &product->weights;
    const operand *matrix = weights->matrix;
    const bool widened = is_widened(matrix, product->tokens);
    multiply_fn *const multiply = kernel_for(matrix, product->tokens);
    panel_walk walk = {product, work_per_weight(matrix, product->tokens), scratch, NO_PREFETCHES,
                       0};
    slice_product slice = {.weights = {.format = &matrix->format,
                                       .decode = kernels_for(&matrix->format)->decode,
                                       .strips = pieces(weights->rows, STRIP)},
                           .input = input_at(matrix, product->in, product->token, 0),
                           .tokens = product->tokens,
                           .sums = product->sums,
                           .sums_stride = product->sums_stride,
                           .add = product->add,
                           .scratch = scratch->decoded};
    /* After a shortcut, the sums start within a panel, so a whole one would end past them. */
    for (size_t token = 0; matrix->input == INT8_INPUT && token < product->tokens; token++)
        memset(product->sums + token * PANEL, 0, slice.weights.strips * STRIP * sizeof(float));
    const size_t input_step = input_bytes(matrix, SLICE) * product->in.tokens;
    for (size_t offset = 0;;) {
        slice.weights.depth = round_up(min_size(SLICE, weights->depth - offset), 2);
        layout_of(matrix)->read_slice(&walk, offset, &slice.weights);
        if (widened) widen_slice(&slice.weights, scratch->decoded, &walk.ahead);
        multiply(&slice, &walk.ahead);
        if ((offset += SLICE) >= weights->depth) return;
        slice.input = (const uint8_t *)slice.input + input_step;
        slice.add = true;
    }
}

void swiglu_multiply_panel(const panel_product *product, panel_scratch *scratch) {
    const layout *own = layout_of(product->weights.matrix);
    const size_t done = own->shortcut ? own->shortcut(product, scratch) : 0;
    panel_product rest = *product;
    rest.weights.row += done;
    rest.weights.rows -= done;
    rest.sums += done;
    if (rest.weights.rows) swiglu_multiply_slices(&rest, scratch);
}
