#include "gemm/turning.h"

#include "gemm/layout.h"

/* Two strips of a slice, which lie `row` rows into the block that is being turned. */
typedef struct turning {
    const packed_slice *slice;
    size_t strip, row;
    size_t columns;
    uint8_t *to;
    size_t stride;
    panel_walk *walk;
} turning;

/* The columns of a widened strip, as [columns][STRIP] with zeros up to a whole strip of them. */
static float *widen_for_turning(const turning *t, size_t strip) {
    float *wide = t->walk->scratch->decoded;
    const size_t filled = strip < t->slice->strips ? t->columns : 0;
    if (filled) kernels_for(t->slice->format)->widen(t->slice, strip, wide, &t->walk->ahead);
    memset(wide + filled * STRIP, 0, (round_up(t->columns, STRIP) - filled) * STRIP * sizeof *wide);
    return wide;
}

/* `from` has so many words for each column, and each becomes a plane, from the given one on. */
static void words_into_planes(const turning *t, const float *from, size_t words, size_t plane) {
    for (size_t column = 0; column < t->columns; column += STRIP) {
        float *strip = (float *)(t->to + column / STRIP * t->stride);
        active_kernels()->transpose(&(row_copy){.rows = STRIP,
                                                .width = words,
                                                .from = from + column * words,
                                                .from_stride = words,
                                                .to = strip + plane * STRIP,
                                                .to_stride = STRIP});
    }
}

static void turn_strips_to_f32(const turning *t) {
    for (size_t i = 0; i < 2 && t->strip + i < t->slice->strips; i++)
        words_into_planes(t, widen_for_turning(t, t->strip + i), STRIP, t->row + i * STRIP);
}

/* Neighbouring rows are rounded into one word, which is the pair that a plane of bf16 holds. */
static void turn_strips_to_bf16(const turning *t) {
    for (size_t i = 0; i < 2; i++) {
        float *wide = widen_for_turning(t, t->strip + i);
        float *pairs = wide + (size_t)SLICE * STRIP;
        const row_copy all = {
            .rows = 1, .width = round_up(t->columns, STRIP) * STRIP, .from = wide, .to = pairs};
        active_kernels()->round_rows(&all, true);
        words_into_planes(t, pairs, STRIP / 2, (t->row + i * STRIP) / 2);
    }
}

static void turn_strips_to_int8(const turning *t) {
    active_int8_inputs()->turn_to_int8(t->slice, t->strip,
                                       t->to + strip_bytes(&format_I8_GROUPED, t->row), t->stride,
                                       t->walk->scratch->decoded, &t->walk->ahead);
}

typedef struct turned_type {
    const format *format;
    size_t depth_unit;
    size_t work_per_weight; /* as kernels/prefetch.h counts it */
    void (*turn_strips)(const turning *t);
} turned_type;

static turned_type turned_type_for(const arithmetic *a) {
    if (!rounds_inputs(a))
        return (turned_type){&format_F32, STRIP, WIDENING_WORK, turn_strips_to_f32};
    if (a->family != BY_TURNED_INT8)
        return (turned_type){&format_BF16, PART, WIDENING_WORK, turn_strips_to_bf16};
    return (turned_type){&format_I8_GROUPED, PART, TURNING_WORK, turn_strips_to_int8};
}

static operand turned_operand(size_t rows, size_t columns, const arithmetic *a) {
    const turned_type type = turned_type_for(a);
    return (operand){.view.type = type.format->type,
                     .format = *type.format,
                     .rows = columns,
                     .depth = round_up(rows, type.depth_unit),
                     .arithmetic = a};
}

operand swiglu_transpose_for(const operand *matrix, const arithmetic *a) {
    return turned_operand(matrix->rows, matrix->depth, a);
}

operand swiglu_turn_block(const operand *matrix, weight_block b, const arithmetic *a, uint8_t *to,
                          panel_scratch *scratch) {
    const turned_type type = turned_type_for(a);
    operand turned = turned_operand(b.rows, b.columns, a);
    point_at_strips(&turned, to, strip_bytes(type.format, turned.depth));
    const size_t work = type.work_per_weight + (is_quantised(&matrix->format) ? DECODING_WORK : 0);
    for (size_t row = 0; row < b.rows; row += PANEL) {
        const panel_product whole = {.weights = whole_rows(matrix, b.row + row, PANEL)};
        panel_walk walk = {.product = &whole,
                           .plan.kernel = WIDENED_TILES,
                           .scratch = scratch,
                           .ahead = NO_PREFETCHES};
        packed_slice slice = {.format = &matrix->format,
                              .decode = decoder_for(&matrix->format),
                              .strips = pieces(whole.weights.rows, STRIP),
                              .depth = round_up(b.columns, 2)};
        layout_of(matrix)->read_slice(&walk, b.column, &slice);
        if (b.row + row + PANEL < matrix->rows) {
            const panel below = whole_rows(matrix, b.row + row + PANEL, PANEL);
            walk.ahead =
                layout_of(matrix)->aim_at_slice(&below, b.column, work * PANEL * b.columns);
        }
        for (size_t strip = 0; strip < slice.strips; strip += 2)
            type.turn_strips(&(turning){.slice = &slice,
                                        .strip = strip,
                                        .row = row + strip * STRIP,
                                        .columns = b.columns,
                                        .to = to,
                                        .stride = turned.view.row_stride_bytes,
                                        .walk = &walk});
    }
    return turned;
}
