/* AMX_TILES: strips of bf16 times bf16 inputs, on the tile unit. A part of a strip is 16 planes of
 * pairs, which is just what that wants as its second factor.
 *
 * The depth is whole parts, up to AMX_DEPTH, and the sums' stride is PANEL. Tokens go AMX_TOKENS at
 * a time, so inputs are read past a ragged end. The sums of those last tokens lie in the scratch
 * memory, as [AMX_TOKENS][PANEL], and not with the others. */
#ifndef SWIGLU_KERNELS_PRODUCTS_AMX_TILES_H
#define SWIGLU_KERNELS_PRODUCTS_AMX_TILES_H

#include "kernels/table.h"
#include "simd/amx.h"

enum { AMX_BYTES = AMX_TOKENS * AMX_ROW_BYTES, AMX_SUMS_STRIDE = PANEL * sizeof(float) };

_Static_assert(sizeof(amx_shapes) == 64, "the CPU reads and writes 64 bytes");

static inline void enter_amx(amx_shapes *callers) {
    amx_shapes whole = {.palette = 1};
    for (size_t i = 0; i < AMX_REGISTERS; i++) {
        whole.row_bytes[i] = AMX_ROW_BYTES;
        whole.rows[i] = AMX_TOKENS;
    }
    amx_store_shapes(callers);
    amx_load_shapes(&whole);
}

/* Released registers cost nothing in a switch of threads, and let an idle core sleep deeply. */
static inline void leave_amx(const amx_shapes *callers) {
    if (callers->palette)
        amx_load_shapes(callers);
    else
        amx_release();
}

/* One or two strips, for one or two groups of AMX_TOKENS tokens. Registers 0 to 3 hold their sums,
 * 4 and 5 the inputs, and 6 and 7 the weights. Both flags are literals. */
typedef struct amx_block {
    bool two_groups, two_strips;
    const uint8_t *weights, *inputs;
    float *sums[2];
} amx_block;

__attribute__((always_inline)) static inline void start_amx_sums(amx_block b, bool add) {
    if (!add) {
        AMX_ZERO(0);
        if (b.two_strips) AMX_ZERO(1);
        if (b.two_groups) AMX_ZERO(2);
        if (b.two_groups && b.two_strips) AMX_ZERO(3);
        return;
    }
    AMX_STREAM(0, b.sums[0], AMX_SUMS_STRIDE);
    if (b.two_strips) AMX_STREAM(1, b.sums[0] + STRIP, AMX_SUMS_STRIDE);
    if (b.two_groups) AMX_STREAM(2, b.sums[1], AMX_SUMS_STRIDE);
    if (b.two_groups && b.two_strips) AMX_STREAM(3, b.sums[1] + STRIP, AMX_SUMS_STRIDE);
}

__attribute__((always_inline)) static inline void store_amx_sums(amx_block b) {
    AMX_STORE(0, b.sums[0], AMX_SUMS_STRIDE);
    if (b.two_strips) AMX_STORE(1, b.sums[0] + STRIP, AMX_SUMS_STRIDE);
    if (b.two_groups) AMX_STORE(2, b.sums[1], AMX_SUMS_STRIDE);
    if (b.two_groups && b.two_strips) AMX_STORE(3, b.sums[1] + STRIP, AMX_SUMS_STRIDE);
}

/* The registers are not renamed, so each is loaded just before its first use: the products that
 * still read its old value are then the oldest. */
__attribute__((always_inline)) static inline void
multiply_amx_block(amx_block b, const slice_product *p, prefetcher *lines) {
    const size_t apart = p->weights.stride, input_step = p->input_step;
    const size_t work = (size_t)(1 + b.two_groups) * (1 + b.two_strips) * STRIP * PART;
    const uint8_t *const end = b.weights + p->weights.depth / PART * AMX_BYTES;
    start_amx_sums(b, p->add);
    for (size_t offset = 0; b.weights < end; b.weights += AMX_BYTES) {
        AMX_STREAM(4, b.inputs + offset, AMX_ROW_BYTES);
        AMX_LOAD(6, b.weights, AMX_ROW_BYTES);
        AMX_MULTIPLY(0, 4, 6);
        if (b.two_strips) {
            AMX_LOAD(7, b.weights + apart, AMX_ROW_BYTES);
            AMX_MULTIPLY(1, 4, 7);
        }
        if (b.two_groups) {
            AMX_STREAM(5, b.inputs + offset + AMX_BYTES, AMX_ROW_BYTES);
            AMX_MULTIPLY(2, 5, 6);
            if (b.two_strips) AMX_MULTIPLY(3, 5, 7);
        }
        prefetch_for(lines, work);
        offset += input_step;
    }
    store_amx_sums(b);
}

static inline float *amx_sums_at(const slice_product *p, size_t token, size_t strip) {
    return (token + AMX_TOKENS <= p->tokens ? p->sums + token * PANEL : (float *)p->scratch) +
           strip * STRIP;
}

/* The strips stay in the L1 cache while all of the tokens go by. */
__attribute__((always_inline)) static inline void
multiply_amx_strips(bool two_strips, const slice_product *p, size_t strip, prefetcher *lines) {
    for (size_t token = 0; token < p->tokens; token += 2 * AMX_TOKENS) {
        amx_block b = {
            .two_strips = two_strips,
            .weights = p->weights.data + strip * p->weights.stride,
            .inputs = (const uint8_t *)p->input + token * AMX_ROW_BYTES,
            .sums = {amx_sums_at(p, token, strip), amx_sums_at(p, token + AMX_TOKENS, strip)}};
        if (token + AMX_TOKENS < p->tokens) {
            b.two_groups = true;
            multiply_amx_block(b, p, lines);
        } else {
            multiply_amx_block(b, p, lines);
        }
    }
}

static inline void multiply_amx_tiles(const slice_product *product, prefetcher *ahead) {
    const slice_product p = *product;
    prefetcher lines = *ahead;
    size_t strip = 0;
    for (; strip + 2 <= p.weights.strips; strip += 2) multiply_amx_strips(true, &p, strip, &lines);
    if (strip < p.weights.strips) multiply_amx_strips(false, &p, strip, &lines);
    keep_progress(ahead, &lines);
}

#define AMX_PRODUCTS(name)                                                                         \
    [INDEX_##name] = {.are_built = true, .of[AMX_TILES] = multiply_amx_tiles},

static const products products_by_amx[TYPE_COUNT] = {ALL_TYPES(AMX_PRODUCTS)};
static const amx_unit unit_of_amx = {.enter = enter_amx, .leave = leave_amx};

/* For a product_table. One below it must widen to bf16. */
#define AMX_ENTRIES .by[BY_AMX] = products_by_amx, .amx = &unit_of_amx

#endif
