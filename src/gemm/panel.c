/* Carrying out a plan. */
#include "gemm/amx_panel.h"
#include "gemm/layout.h"

static size_t work_per_weight(kernel_id kernel, const operand *matrix, size_t tokens) {
    const bool widens = kernel == WIDENED_TILES || kernel == DECODED_TILES;
    return tokens + (is_quantised(&matrix->format) ? DECODING_WORK : 0) +
           (widens ? WIDENING_WORK : 0);
}

static slice_product start_product(const panel_product *p, panel_scratch *scratch) {
    const operand *matrix = p->weights.matrix;
    const size_t token_bytes = run_bytes(matrix, p->in.arithmetic);
    return (slice_product){.weights = {.format = &matrix->format,
                                       .decode = decoder_for(&matrix->format),
                                       .strips = pieces(p->weights.rows, STRIP)},
                           .input = (const uint8_t *)p->in.data + p->token * token_bytes,
                           .input_step = token_bytes * p->in.tokens,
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
    multiply_fn *const multiply = products_for(p)->of[plan.kernel];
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

/* The kernel takes the caller's rows over their whole depth. */
static void multiply_rows(product_plan plan, const panel_product *product, slice_product whole) {
    const panel *p = &product->weights, *next = &product->next;
    whole.rows = swiglu_source_at(p->matrix, p->row, p->column, p->depth);
    whole.row_count = p->rows;
    if (next->matrix && !next->matrix->packed)
        whole.jump = (uintptr_t)borrowed_at(next->matrix, next->row, next->column) -
                     ((uintptr_t)whole.rows.data + p->rows * whole.rows.stride);
    whole.across_pages = plan.across_pages;
    whole.lead = plan.lead;
    products_for(product)->of[plan.kernel](&whole, &NO_PREFETCHES);
}

/* The same for packed strips. No load is in flight between two calls, so little is done there. */
static void multiply_long_strips(product_plan plan, const panel_product *product,
                                 slice_product whole) {
    const panel *p = &product->weights, *next = &product->next;
    multiply_fn *const multiply = products_for(product)->of[plan.kernel];
    const size_t strips = whole.weights.strips, step = plan.height / STRIP;
    prefetcher none = NO_PREFETCHES;
    whole.weights.stride = p->matrix->view.row_stride_bytes;
    whole.weights.depth = p->depth;
    whole.lead = plan.lead;
    for (size_t strip = 0; strip < strips; strip += step, whole.sums += plan.height) {
        whole.weights.data = packed_strip(p, strip);
        whole.weights.strips = min_size(step, strips - strip);
        if (strip + step >= strips && next->matrix && next->matrix->packed)
            whole.jump = (uintptr_t)packed_strip(next, 0) - (uintptr_t)packed_strip(p, strips);
        multiply(&whole, &none);
    }
}

/* The first rows of a panel, from `skipped` on. */
static panel rows_of_panel(panel whole, size_t skipped, size_t most) {
    whole.row += skipped;
    whole.rows = min_size(whole.rows - skipped, most);
    return whole;
}

static void multiply_by_heights(product_plan plan, const panel_product *product,
                                slice_product slice, panel_scratch *scratch) {
    const panel *all = &product->weights;
    panel_product step = *product;
    for (size_t done = 0; done < all->rows; done += plan.height, slice.sums += plan.height) {
        const bool is_last = done + plan.height >= all->rows;
        step.weights = rows_of_panel(*all, done, plan.height);
        step.next = is_last ? rows_of_panel(product->next, 0, plan.height)
                            : rows_of_panel(*all, done + plan.height, plan.height);
        slice.weights.strips = pieces(step.weights.rows, STRIP);
        multiply_slices(plan, &step, slice, scratch);
    }
}

void swiglu_multiply_by_plan(product_plan plan, const panel_product *product,
                             panel_scratch *scratch) {
    const panel *all = &product->weights;
    const kernel_source source = swiglu_kernels[plan.kernel].source;
    slice_product whole = start_product(product, scratch);
    whole.level = plan.level;
    const bool clears = product->in.arithmetic->adds_to_zeros && !product->add;
    for (size_t token = 0; clears && token < product->tokens; token++)
        memset(product->sums + token * PANEL, 0, whole.weights.strips * STRIP * sizeof(float));
    if (source == FROM_ROWS)
        multiply_rows(plan, product, whole);
    else if (source == FROM_LONG_STRIPS && all->matrix->packed)
        multiply_long_strips(plan, product, whole);
    else if (source == FROM_BF16_STRIPS)
        swiglu_multiply_on_amx(plan, product, whole, scratch);
    else
        multiply_by_heights(plan, product, whole, scratch);
}

void swiglu_multiply_panel(const panel_product *product, panel_scratch *scratch) {
    swiglu_multiply_by_plan(swiglu_choose_plan(product, active_tuning()), product, scratch);
}
