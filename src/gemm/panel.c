/* Carrying out a plan. */
#include "gemm/layout.h"
static size_t work_per_weight(kernel_id kernel, const operand *matrix, size_t tokens) {
    const bool widens = kernel == WIDENED_TILES || kernel == DECODED_TILES;
    return tokens + (is_quantised(&matrix->format) ? DECODING_WORK : 0) +
           (widens ? WIDENING_WORK : 0);
}

static slice_product start_product(const panel_product *p, panel_scratch *scratch) {
    const operand *matrix = p->weights.matrix;
    return (slice_product){.weights = {.format = &matrix->format,
                                       .decode = decoder_for(&matrix->format),
                                       .strips = pieces(p->weights.rows, STRIP)},
                           .input = input_at(matrix, p->in, p->token, 0),
                           .input_step = input_bytes(matrix, SLICE) * p->in.tokens,
                           .tokens = p->tokens,
                           .sums = p->sums,
                           .sums_stride = p->sums_stride,
                           .add = p->add,
                           .scratch = scratch->decoded};
}

/* The layout gives each slice in turn. A lone strip takes as many at once as fit the scratch memory
 * of a panel's slice, if the kernel can. */
static void multiply_slices(product_plan plan, const panel_product *p, slice_product slice,
                            panel_scratch *scratch) {
    const operand *matrix = p->weights.matrix;
    multiply_fn *const multiply = products_for(matrix)->of[plan.kernel];
    panel_walk walk = {.product = p,
                       .plan = plan,
                       .work_per_weight = work_per_weight(plan.kernel, matrix, p->tokens),
                       .scratch = scratch,
                       .ahead = NO_PREFETCHES};
    const bool is_long = swiglu_kernels[plan.kernel].source == FROM_LONG_STRIPS;
    const size_t slices = is_long && p->weights.rows == STRIP ? STRIPS : 1;
    for (size_t offset = 0;;) {
        slice.weights.depth = round_up(min_size(slices * SLICE, p->weights.depth - offset), 2);
        layout_of(matrix)->read_slice(&walk, offset, &slice.weights);
        multiply(&slice, &walk.ahead);
        if ((offset += slices * SLICE) >= p->weights.depth) return;
        slice.input = (const uint8_t *)slice.input + slices * slice.input_step;
        slice.add = true;
    }
}

/* Up to the plan's height of rows. Some kernels take their whole depth at once. */
static void multiply_height(product_plan plan, const panel_product *p, panel_scratch *scratch) {
    const panel *now = &p->weights;
    const operand *matrix = now->matrix;
    const kernel_source source = swiglu_kernels[plan.kernel].source;
    slice_product whole = start_product(p, scratch);
    for (size_t token = 0; matrix->input == INT8_INPUT && token < p->tokens; token++)
        memset(p->sums + token * PANEL, 0, whole.weights.strips * STRIP * sizeof(float));
    if (source == FROM_ROWS) {
        whole.rows = swiglu_source_at(matrix, now->row, now->column, now->depth);
        whole.row_count = now->rows;
    } else if (source == FROM_LONG_STRIPS && matrix->packed) {
        whole.weights.data = packed_strip(now, 0);
        whole.weights.stride = matrix->view.row_stride_bytes;
        whole.weights.depth = now->depth;
    } else {
        multiply_slices(plan, p, whole, scratch);
        return;
    }
    whole.lead = plan.lead;
    products_for(matrix)->of[plan.kernel](&whole, &NO_PREFETCHES);
}

/* The first rows of a panel, from `skipped` on. */
static panel rows_of_panel(panel whole, size_t skipped, size_t most) {
    whole.row += skipped;
    whole.rows = min_size(whole.rows - skipped, most);
    return whole;
}

void swiglu_multiply_by_plan(product_plan plan, const panel_product *product,
                             panel_scratch *scratch) {
    const panel *all = &product->weights;
    panel_product step = *product;
    for (size_t done = 0; done < all->rows; done += plan.height) {
        const bool is_last = done + plan.height >= all->rows;
        step.weights = rows_of_panel(*all, done, plan.height);
        step.next = is_last ? rows_of_panel(product->next, 0, plan.height)
                            : rows_of_panel(*all, done + plan.height, plan.height);
        step.sums = product->sums + done;
        multiply_height(plan, &step, scratch);
    }
}

void swiglu_multiply_panel(const panel_product *product, panel_scratch *scratch) {
    swiglu_multiply_by_plan(swiglu_choose_plan(product, active_tuning()), product, scratch);
}
