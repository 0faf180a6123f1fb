/* INT8_ROWS: a few tokens on the caller's own rows, read one after another as a single stream.
 *
 * A step takes a vector of one row's cells. Each lane does for its cell what plain_int8_output does
 * for a part, and the lanes are added up at the row's end. So each cell is scaled by itself, and
 * the order of the sum is another. The inputs are first laid out in scratch memory to match, with a
 * cell in each lane.
 */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_ROWS_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_ROWS_H

#include "kernels/decoders/cells.h"
#include "kernels/products/int8/inputs.h"

enum { STEP_COLUMNS = LANES * CELL };

/* One token's inputs for a step. */
typedef struct cell_inputs {
    vu values[CELL_QUADS];
    vf scale;
    union {
        vi centring; /* as in input_head, but for each cell */
        vf sum;
    };
} cell_inputs;

/* The inputs are [steps][tokens]. A ragged depth ends with a turn that overlaps the one before, and
 * whose inputs are 0 where it does. So a row must be at least a turn long. */
typedef struct row_scratch {
    cell_inputs inputs[MOST_ROW_INPUTS / STEP_COLUMNS + ROW_TOKENS * SLICE / STEP_COLUMNS];
    uint32_t groups[MOST_ROW_INPUTS / PART + SLICE / PART]; /* for row_cells */
} row_scratch;

_Static_assert(sizeof(row_scratch) <= sizeof(float) * PANEL * SLICE, "it fits the scratch");

INLINE bool keeps_signs(const format *f) {
    return HAS_SIGNED_DOT && form_of(f).is_wide && !f->table;
}

/* Whether a cell's four quads are too many for the shorts. Its codes are then taken as two nibbles.
 */
INLINE bool splits_codes(const format *f) {
    return form_of(f).segment_quads < CELL_QUADS || form_of(f).is_wide;
}

INLINE vi cell_dots(vi partial, const vu codes[CELL_QUADS], const vu values[CELL_QUADS]) {
    UNROLLED for (size_t quad = 0; quad < CELL_QUADS; quad++) {
        partial = v_dot_bytes(partial, codes[quad], values[quad]);
    }
    return partial;
}

INLINE void lay_out_step(const format *f, const uint8_t *parts, vu cells, cell_inputs *to) {
    const vu starts = cells / 2 * (uint32_t)input_size(form_of(f));
    const vu one = v_splat_bits(EACH_BYTE(1)), ones[CELL_QUADS] = {one, one, one, one};
    vu heads[CELL_QUADS];
    v_load_cells(parts, starts, heads);
    v_load_cells(parts + offsetof(byte_inputs, values), starts + cells % 2 * CELL, to->values);
    to->scale = (vf)heads[0];
    const vi partial = cell_dots((vi){0}, ones, to->values);
    const vi total = DOT_IN_16_BITS ? v_add_shorts(partial) : partial;
    const int16_t less = (int16_t)-stored_centre(f->centre);
    if (f->has_minimum)
        to->sum = to->scale * v_to_float(total);
    else
        to->centring =
            DOT_IN_16_BITS && !splits_codes(f) ? (vi)((vh)partial * (uint16_t)less) : total * less;
}

INLINE void lay_out_cells(const format *f, const slice_product *p) {
    const size_t size = input_size(form_of(f)), depth = p->rows.depth;
    const size_t columns = turn_columns(f), turn_parts = columns / PART;
    row_scratch *scratch = p->scratch;
    ROLLED for (size_t column = 0; column < depth; column += columns) {
        const size_t overlap = (column + columns - min_size(depth, column + columns)) / PART;
        ROLLED for (size_t t = 0; t < p->tokens; t++) {
            const uint8_t *parts = (const uint8_t *)slice_inputs(p, column) +
                                   (t * SLICE + column % SLICE) / PART * size;
            uint8_t shifted[SLICE / PART * sizeof(wide_inputs)];
            if (overlap && f->block_length < SLICE) {
                memset(shifted, 0, overlap * size);
                memcpy(shifted + overlap * size, parts, (turn_parts - overlap) * size);
                parts = shifted;
            }
            UNROLLED for (unsigned step = 0; step < columns / STEP_COLUMNS; step++) {
                const vu cells = cell_numbers(f, step * LANES);
                lay_out_step(f, parts + cells[0] / 2 * size, cells - cells[0] / 2 * 2,
                             &scratch->inputs[(column / STEP_COLUMNS + step) * p->tokens + t]);
            }
        }
        const uint32_t part = (uint32_t)(column / PART);
        for (uint32_t i = 0; f->type == SWIGLU_I8_GROUPED && i < turn_parts; i++)
            scratch->groups[part + i] =
                (part + i - (uint32_t)overlap) / (uint32_t)(p->rows.group_size / PART);
    }
}

/* Gives the codes as the dot instruction takes them: whole in `low`, or as two nibbles. */
INLINE void prepare_codes(const format *f, const decoded_cells *w, vu low[CELL_QUADS],
                          vu high[CELL_QUADS]) {
    const uint32_t flip = f->centre == 128 && !f->table ? EACH_BYTE(stored_centre(128)) : 0;
    UNROLLED for (size_t quad = 0; quad < CELL_QUADS; quad++) {
        const vu codes = f->table ? table_of_codes(f) : w->codes[quad];
        low[quad] = splits_codes(f) ? low_nibbles(codes) : codes ^ flip;
        high[quad] = DOT_SIGNED ? (vu)((vb)codes >> 4) : low_nibbles(codes >> 4) ^ flip >> 4;
        if (!f->table) continue;
        low[quad] = v_lookup(low[quad], w->codes[quad]);
        high[quad] = v_lookup(high[quad], w->codes[quad]);
    }
}

INLINE vi dots_of_step(const format *f, const decoded_cells *w, const cell_inputs *x) {
    vi dots = f->has_minimum || splits_codes(f) ? (vi){0} : x->centring;
    if (keeps_signs(f)) {
        UNROLLED for (size_t quad = 0; quad < CELL_QUADS; quad++) {
            dots = v_dot_signed(dots, w->codes[quad], x->values[quad]);
        }
        return dots;
    }
    vu low[CELL_QUADS], high[CELL_QUADS];
    prepare_codes(f, w, low, high);
    dots = cell_dots(dots, low, x->values);
    if (DOT_IN_16_BITS) dots = v_add_shorts(dots);
    if (!splits_codes(f)) return dots;
    return v_dot_shorts(dots + x->centring, (vu)cell_dots((vi){0}, high, x->values),
                        v_splat_bits(0x00100010));
}

INLINE void add_step(const format *f, cell_decoder *decode, row_cells r, const cell_inputs *x,
                     size_t tokens, vf sums[ROW_TOKENS]) {
    decoded_cells w;
    decode(r, &w);
    UNROLLED for (size_t t = 0; t < ROW_TOKENS; t++) {
        if (t > 0 && t == tokens) break;
        const vi dots = dots_of_step(f, &w, &x[t]);
        if (f->has_minimum) sums[t] = v_multiply_add(w.minimum, x[t].sum, sums[t]);
        sums[t] = v_multiply_add(v_to_float(dots) * w.scale, x[t].scale, sums[t]);
    }
}

INLINE void add_rows(const format *f, cell_decoder *decode, slice_product p) {
    const row_scratch *scratch = p.scratch;
    const size_t columns = turn_columns(f), bytes = source_bytes(f, columns);
    const size_t row_bytes = source_bytes(f, p.rows.depth);
    const bool has_gaps = row_bytes != p.rows.stride;
    /* Four prefetches would be too many for a short turn. */
    const bool across_pages = p.across_pages && !has_gaps && 2 * bytes >= (size_t)3 * CACHE_LINE;
    const size_t lead = has_gaps ? pieces(p.lead, row_bytes) * p.rows.stride : p.lead;
    const uintptr_t jumps_at = (uintptr_t)p.rows.data + p.row_count * p.rows.stride -
                               (across_pages ? lead_across_pages(lead) : lead);
    ROLLED for (size_t row = 0; row < p.row_count; row++) {
        const uint8_t *start = p.rows.data + row * p.rows.stride;
        const cell_inputs *x = scratch->inputs;
        row_cells r = {.groups = scratch->groups};
        if (f->type == SWIGLU_I8_GROUPED) r.scales = p.rows.scales + row * p.rows.scales_stride;
        vf sums[ROW_TOKENS] = {0};
        ROLLED for (size_t done = 0; done < row_bytes; done += bytes, r.groups += columns / PART) {
            r.from = start + (f->block_length == SLICE ? done : min_size(done, row_bytes - bytes));
            const uintptr_t reader =
                (uintptr_t)r.from + ((uintptr_t)r.from < jumps_at ? 0 : p.jump);
            if (lead && across_pages)
                prefetch_across_pages(reader, lead, bytes);
            else if (lead)
                prefetch_bytes(reader + lead, bytes, p.level);
            r.from = touch_in_order(r.from, bytes);
            UNROLLED for (unsigned first = 0; first < columns / CELL;
                          first += LANES, x += p.tokens) {
                r.numbers = cell_numbers(f, first);
                add_step(f, decode, r, x, p.tokens, sums);
            }
        }
        UNROLLED for (size_t t = 0; t < ROW_TOKENS; t++) {
            if (t < p.tokens) p.sums[t * PANEL + row] = v_add_across(sums[t]);
        }
    }
}

/* With few registers, one token needs a loop of its own to keep its vectors in them. */
INLINE void multiply_int8_rows(const format *f, cell_decoder *decode,
                               const slice_product *product) {
    lay_out_cells(f, product);
    slice_product p = *product;
    if (LANES == 8 && p.tokens == 1) {
        p.tokens = 1;
        add_rows(f, decode, p);
    } else {
        add_rows(f, decode, p);
    }
}

#endif
