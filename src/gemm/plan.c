#include "gemm/plan.h"

#include "gemm/layout.h"

const kernel_entry swiglu_kernels[KERNEL_COUNT] = {
    [FLOAT_ROWS] = {"float rows", FROM_ROWS, .strips = 1, .tokens = ROW_TOKENS},
    [COMPRESSED_TILES] = {"compressed tiles", FROM_COMPRESSED_STRIPS, .strips = STRIPS},
    [FLOAT_TILES] = {"float tiles", FROM_STRIPS, .strips = 1},
    [DECODED_TILES] = {"decoded tiles", FROM_STRIPS, .strips = 1},
    [WIDENED_TILES] = {"widened tiles", FROM_STRIPS, .strips = 1},
    [INT8_ROWS] = {"int8 rows", FROM_ROWS, .strips = 1, .tokens = ROW_TOKENS,
                   .inputs = MOST_ROW_INPUTS, .least_depth = SLICE},
    [INT8_ONE_TOKEN] = {"int8 one token", FROM_LONG_STRIPS, .strips = 1, .tokens = 1},
    [INT8_HELD] = {"int8 held", FROM_STRIPS, .strips = 2},
    [INT8_MATRICES] = {"int8 matrices", FROM_STRIPS, .strips = 1},
    [INT8_TILES] = {"int8 tiles", FROM_STRIPS, .strips = 1},
};

bool swiglu_kernel_takes(kernel_id kernel, const panel_product *p) {
    const kernel_entry *entry = &swiglu_kernels[kernel];
    const operand *matrix = p->weights.matrix;
    if (!products_for(matrix)->of[kernel]) return false;
    if (entry->tokens && p->in.tokens > entry->tokens) return false;
    if (entry->inputs && p->weights.depth > entry->inputs / p->in.tokens) return false;
    if (p->weights.depth < entry->least_depth) return false;
    if (pieces(p->weights.rows, STRIP) % entry->strips) return false;
    if (entry->source == FROM_COMPRESSED_STRIPS) return matrix->compressed;
    return entry->source != FROM_ROWS ||
           (!matrix->packed && !matrix->view.transposed && !p->needs_packed_bits);
}

/* In the file, rounded down. */
static size_t bits_per_weight(const format *f) {
    return 8 * f->block_bytes >> __builtin_ctzll(f->block_length); /* a division would show */
}

/* The most tokens for which a kernel is preferred to those after it in the table. */
static size_t most_tokens_for(kernel_id kernel, const operand *matrix, const tuning *row) {
    const format *f = &matrix->format;
    const size_t *most = row->most_tokens;
    switch (kernel) {
    case FLOAT_ROWS:
    case INT8_ROWS: return most[bits_per_weight(f) < 6 ? SMALL_ROW_LIMIT : ROW_LIMIT];
    case COMPRESSED_TILES: return most[COMPRESSED_LIMIT];
    case FLOAT_TILES: return most[f->block_bytes == 1 ? FLOAT_8_LIMIT : FLOAT_16_LIMIT];
    case DECODED_TILES: return most[DECODED_LIMIT];
    case INT8_HELD:
        return most[swiglu_active_isa()->int8->has_wide_codes(f) ? HELD_WIDE_LIMIT : HELD_LIMIT];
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

static product_plan plan_for_borrowed(kernel_id kernel, const panel_product *p, const tuning *row) {
    const streaming *s = row->streams;
    if (kernel == FLOAT_ROWS) return (product_plan){kernel, PANEL, s->float_lead};
    if (kernel == INT8_ROWS) {
        const bool unaided =
            p->tokens == 1 && bits_per_weight(&p->weights.matrix->format) >= s->unaided_row_bits;
        return (product_plan){kernel, PANEL, unaided ? 0 : s->row_lead};
    }
    /* For one token, a whole panel's window would leave the L1 cache before it was packed. */
    const size_t height = kernel == INT8_ONE_TOKEN ? STRIP : PANEL;
    return (product_plan){kernel, height, s->window_bytes / height};
}

static product_plan plan_for_packed(kernel_id kernel, const panel_product *p, const tuning *row) {
    const operand *matrix = p->weights.matrix;
    const format *f = &matrix->format;
    const streaming *s = row->streams;
    const size_t slice = layout_of(matrix)->strip_bytes(f, min_size(SLICE, p->weights.depth));
    if (kernel == INT8_ONE_TOKEN) {
        /* Strips side by side take turns by whole slices, so their lead is at least one. */
        const size_t lead = s->strips > 1 ? max_size(s->strip_lead, slice) : s->strip_lead;
        const bool unaided = bits_per_weight(f) >= s->unaided_strip_bits && !f->table;
        return (product_plan){kernel, s->strips * STRIP, unaided ? 0 : lead};
    }
    const bool one_pass =
        !matrix->compressed && !is_quantised(f) && p->tokens <= row->most_tokens[ONE_PASS_LIMIT];
    return (product_plan){kernel, PANEL, one_pass ? min_size(s->float_lead, slice) : slice};
}

product_plan swiglu_choose_plan(const panel_product *product, const tuning *row) {
    const kernel_id kernel = choose_kernel(product, row);
    return product->weights.matrix->packed ? plan_for_packed(kernel, product, row)
                                           : plan_for_borrowed(kernel, product, row);
}
