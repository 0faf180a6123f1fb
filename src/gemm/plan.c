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
    [AMX_TILES] = {"AMX tiles", FROM_BF16_STRIPS, .strips = 1},
};

__attribute__((always_inline)) static inline bool fits_entry(kernel_id kernel,
                                                             const panel_product *p) {
    const kernel_entry *entry = &swiglu_kernels[kernel];
    const operand *matrix = p->weights.matrix;
    if (entry->tokens && p->in.tokens > entry->tokens) return false;
    if (entry->inputs && p->weights.depth > entry->inputs / p->in.tokens) return false;
    if (p->weights.depth < entry->least_depth) return false;
    if (pieces(p->weights.rows, STRIP) % entry->strips) return false;
    if (entry->source == FROM_COMPRESSED_STRIPS) return matrix->compressed;
    return entry->source != FROM_ROWS ||
           (!matrix->packed && !matrix->view.transposed && !p->needs_packed_bits);
}

bool swiglu_kernel_takes(kernel_id kernel, const panel_product *p) {
    return products_for(p)->of[kernel] && fits_entry(kernel, p);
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
        return most[active_int8_inputs()->has_wide_codes(f) ? HELD_WIDE_LIMIT : HELD_LIMIT];
    default: return SIZE_MAX;
    }
}

/* The first kernel that takes the product and pays or, if none pays, the last that takes it. Where
 * the choice changes bits, it goes by the whole input, which the threads cannot change. */
static kernel_id choose_kernel(const panel_product *p, const tuning *row) {
    const products *built = products_for(p);
    kernel_id chosen = KERNEL_COUNT;
    for (kernel_id kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        if (!built->of[kernel] || !fits_entry(kernel, p)) continue;
        chosen = kernel;
        const size_t tokens = swiglu_kernels[kernel].source == FROM_ROWS ? p->in.tokens : p->tokens;
        if (tokens <= most_tokens_for(kernel, p->weights.matrix, row)) break;
    }
    return chosen;
}

static size_t height_for(kernel_id kernel, const operand *matrix, const streaming *s) {
    if (kernel != INT8_ONE_TOKEN) return PANEL;
    /* A whole borrowed panel's window would leave the L1 cache before it was packed. */
    return matrix->packed ? s->side_by_side * STRIP : STRIP;
}

/* Whether a product has so little arithmetic for each byte that it waits for memory. */
static bool waits_for_memory(const panel_product *p, const streaming *s) {
    const operand *matrix = p->weights.matrix;
    const size_t bits = bits_per_weight(&matrix->format);
    if (is_quantised(&matrix->format) && p->in.arithmetic->widens_codes) return false;
    return p->tokens <= min_size(bits < 4 ? 1 : bits, s->l2_tokens);
}

/* The plainest streams have so little that the CPU's own prefetcher keeps up, and does better. */
static size_t l2_lead(kernel_id kernel, const panel_product *p, const streaming *s) {
    const operand *matrix = p->weights.matrix;
    const bool is_plain = kernel != INT8_ROWS && !matrix->compressed &&
                          min_size(bits_per_weight(&matrix->format), 16) >= 8 * p->tokens;
    return is_plain ? 0 : s->l2_lead;
}

static size_t l1_lead(kernel_id kernel, const panel_product *p, const tuning *row) {
    const operand *matrix = p->weights.matrix;
    const format *f = &matrix->format;
    const streaming *s = row->streams;
    if (!matrix->packed) return kernel == FLOAT_ROWS ? s->float_lead : s->row_lead;
    const size_t slice = layout_of(matrix)->strip_bytes(f, min_size(SLICE, p->weights.depth));
    /* Strips side by side take turns by whole slices, so their lead is at least one. */
    if (kernel == INT8_ONE_TOKEN) return max_size(s->strip_lead, slice);
    const bool one_pass =
        !matrix->compressed && !is_quantised(f) && p->tokens <= row->most_tokens[ONE_PASS_LIMIT];
    return one_pass ? min_size(s->float_lead, slice) : slice;
}

/* The L1 cache is full of the stretch in hand, so the next one waits in L2. */
static product_plan amx_plan(const operand *matrix, const streaming *s) {
    const size_t lead = matrix->packed ? layout_of(matrix)->strip_bytes(&matrix->format, AMX_DEPTH)
                                       : s->window_bytes / PANEL;
    return (product_plan){.kernel = AMX_TILES, .height = PANEL, .lead = lead, .level = INTO_L2};
}

product_plan swiglu_choose_plan(const panel_product *p, const tuning *row) {
    const operand *matrix = p->weights.matrix;
    const streaming *s = row->streams;
    const kernel_id kernel = choose_kernel(p, row);
    if (kernel == AMX_TILES) return amx_plan(matrix, s);
    const size_t height = height_for(kernel, matrix, s);
    const cache_level level = waits_for_memory(p, s) ? INTO_L2 : INTO_L1;
    if (!matrix->packed && swiglu_kernels[kernel].source != FROM_ROWS)
        return (product_plan){kernel, height, s->window_bytes / height, level, false};
    const size_t lead = level == INTO_L2 ? l2_lead(kernel, p, s) : l1_lead(kernel, p, row);
    return (product_plan){kernel, height, lead, level, s->side_by_side > 1};
}
