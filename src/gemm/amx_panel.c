/* The panel goes by in stretches of one or two slices. Each becomes strips of bf16 once, for all of
 * the tokens. The sums pass exactly from one stretch to the next, so its length changes no bit. */
#include "gemm/amx_panel.h"

#include "gemm/layout.h"

_Static_assert(sizeof(uint16_t) * PANEL * AMX_DEPTH <= sizeof((panel_scratch *)0)->decoded &&
                   sizeof(uint16_t) * PANEL * AMX_DEPTH <= sizeof((panel_scratch *)0)->packed,
               "either half of the scratch memory holds a stretch");

/* One block of tokens reads each weight once. A short stretch is then still in the L1 cache from
 * being widened, and so are the sums. */
static size_t stretch_depth(size_t tokens) { return tokens <= 2 * AMX_TOKENS ? SLICE : AMX_DEPTH; }

static packed_slice read_next_slice(panel_walk *walk, packed_slice slice, size_t offset) {
    const panel *p = &walk->product->weights;
    slice.depth = round_up(min_size(SLICE, p->depth - offset), 2);
    layout_of(p->matrix)->read_slice(walk, offset, &slice);
    return slice;
}

/* Whole parts of bf16 are multiplied where their layout leaves them. */
static packed_slice gather_stretch(panel_walk *walk, packed_slice stretch, size_t offset) {
    walk->least_stride = strip_bytes(&format_BF16, stretch.depth);
    for (size_t done = 0; done < stretch.depth; done += SLICE) {
        walk->kept_bytes = strip_bytes(&format_BF16, done);
        const packed_slice slice = read_next_slice(walk, stretch, offset + done);
        if (done > 0) continue;
        stretch.data = slice.data;
        stretch.stride = slice.stride;
    }
    walk->least_stride = walk->kept_bytes = 0;
    return stretch;
}

static packed_slice widen_stretch(panel_walk *walk, packed_slice stretch, size_t offset) {
    widen_to_bf16_fn *const widen = active_bf16_widener();
    uint8_t *const strips = (uint8_t *)walk->scratch->decoded;
    stretch.depth = round_up(stretch.depth, PART);
    stretch.data = strips;
    stretch.stride = strip_bytes(&format_BF16, stretch.depth);
    for (size_t done = 0; done < stretch.depth; done += SLICE) {
        const packed_slice slice = read_next_slice(walk, stretch, offset + done);
        for (size_t strip = 0; strip < slice.strips; strip++)
            widen(&slice, strip, strips + strip * stretch.stride + strip_bytes(&format_BF16, done),
                  &walk->ahead);
    }
    return stretch;
}

void swiglu_multiply_on_amx(product_plan plan, const panel_product *product, slice_product whole,
                            panel_scratch *scratch) {
    const format *f = whole.weights.format;
    const size_t depth = product->weights.depth, step = stretch_depth(whole.tokens);
    const bool is_bf16 = f->type == SWIGLU_BF16;
    multiply_fn *const multiply = products_for(product)->of[AMX_TILES];
    /* A register of tokens takes about as long as one token does in FMAs. */
    panel_walk walk = {.product = product,
                       .plan = plan,
                       .work_per_weight = pieces(whole.tokens, AMX_TOKENS) +
                                          (is_bf16 ? 0 : WIDENING_WORK) +
                                          (is_quantised(f) ? DECODING_WORK : 0),
                       .scratch = scratch,
                       .ahead = NO_PREFETCHES};
    _Alignas(CACHE_LINE) float ragged_sums[AMX_TOKENS * PANEL];
    const size_t ragged = whole.tokens % AMX_TOKENS;
    float *const last_sums = whole.sums + (whole.tokens - ragged) * PANEL;
    if (whole.add && ragged) {
        memset(ragged_sums, 0, sizeof ragged_sums);
        memcpy(ragged_sums, last_sums, ragged * PANEL * sizeof *last_sums);
    }
    amx_shapes callers;
    active_amx_unit()->enter(&callers);
    for (size_t offset = 0; offset < depth; offset += step) {
        slice_product stretch = whole;
        stretch.weights.depth = min_size(step, depth - offset);
        stretch.weights = is_bf16 && stretch.weights.depth % PART == 0
                              ? gather_stretch(&walk, stretch.weights, offset)
                              : widen_stretch(&walk, stretch.weights, offset);
        stretch.input = (const uint8_t *)whole.input + offset / PART * whole.input_step;
        stretch.add = whole.add || offset > 0;
        stretch.scratch = ragged_sums;
        multiply(&stretch, &walk.ahead);
    }
    active_amx_unit()->leave(&callers);
    active_kernels()->scale_rows(&(row_copy){.rows = ragged,
                                             .width = whole.weights.strips * STRIP,
                                             .from = ragged_sums,
                                             .from_stride = PANEL,
                                             .to = last_sums,
                                             .to_stride = PANEL},
                                 1, false);
}
