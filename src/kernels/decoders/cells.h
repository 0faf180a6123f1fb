/* Decoding a row as it lies in the caller's memory, for the common types.
 *
 * A cell is half a part: 16 weights, which have one scale in every type. Here a lane holds a cell,
 * and a vector holds LANES neighbouring cells of one row. So the row is read from start to end. */
#ifndef SWIGLU_KERNELS_DECODERS_CELLS_H
#define SWIGLU_KERNELS_DECODERS_CELLS_H

#include "kernels/decoders/strip.h"

enum { CELL = PART / 2, CELL_QUADS = CELL / 4 };

/* LANES cells, from cell `first` of the blocks at `from`. */
typedef struct row_cells {
    const uint8_t *from;
    unsigned first; /* a literal */
    /* Grouped int8: the row's scales, and which of them each part has. */
    const float *scales;
    const uint32_t *groups;
} row_cells;

/* As in decoded_part, the codes of a type with a table are still indices. Byte-wide codes are
 * signed, as the file has them. */
typedef struct decoded_cells {
    vu codes[CELL_QUADS];
    vf scale, minimum;
} decoded_cells;

typedef void cell_decoder(row_cells r, decoded_cells *w);

/* Where 16 cells have some bits of their codes: in 16 bytes each, one for each weight. Each of the
 * four bits of a cell's number adds its entry of `bytes` to the offset, and of `bits` to the shift.
 */
typedef struct cell_field {
    unsigned offset, bytes[4], bits[4];
} cell_field;

INLINE vu cell_numbers(row_cells r) { return v_lane_numbers() + r.first; }

INLINE vu weighted_bits(vu n, const unsigned weights[4]) {
    return (n & 1) * weights[0] + (n >> 1 & 1) * weights[1] + (n >> 2 & 1) * weights[2] +
           (n >> 3) * weights[3];
}

/* Each cell's 16 bytes, as four words. */
INLINE void load_field(row_cells r, cell_field field, vu words[CELL_QUADS]) {
    v_load_cells(r.from + field.offset, weighted_bits(cell_numbers(r), field.bytes), words);
}

/* Puts a field of `bits` bits into the codes, from bit `to` on. That of bit 0 comes first, and
 * starts them. */
INLINE void put_field(row_cells r, cell_field field, unsigned bits, unsigned to, decoded_cells *w) {
    const vu shifts = weighted_bits(cell_numbers(r), field.bits);
    vu words[CELL_QUADS];
    load_field(r, field, words);
    UNROLLED for (size_t quad = 0; quad < CELL_QUADS; quad++) {
        const vu moved = v_move_bits(words[quad], shifts, to) & EACH_BYTE(((1U << bits) - 1) << to);
        w->codes[quad] = to ? w->codes[quad] | moved : moved;
    }
}

/* ---- Blocks of one part ---- */

/* Parts that are `apart` bytes apart. A part's second cell is `second` bytes after its first or, if
 * that is 0, in the high nibbles. */
INLINE cell_field field_of_parts(unsigned offset, unsigned apart, unsigned second) {
    return (cell_field){offset, {second, apart, 2 * apart, 4 * apart}, {second ? 0 : 4}};
}

/* The 16 bits at `offset` in each cell's block, or `second` bytes further on for a second cell. */
INLINE vu block_shorts(row_cells r, unsigned block_bytes, unsigned offset, unsigned second) {
    const cell_field field = field_of_parts(offset, block_bytes, second);
    return v_pick_shorts(r.from, LANES / 2 * block_bytes,
                         offset + weighted_bits(cell_numbers(r), field.bytes));
}

INLINE vf low_f16s(vu words) {
    narrow_16 narrow;
    v_store_u16(&narrow, words);
    return v_load_f16(&narrow);
}

INLINE void cells_Q8_0(row_cells r, decoded_cells *w) {
    load_field(r, field_of_parts(2, 34, CELL), w->codes);
    w->scale = low_f16s(block_shorts(r, 34, 0, 0));
}

INLINE void cells_I8_GROUPED(row_cells r, decoded_cells *w) {
    load_field(r, field_of_parts(0, 32, CELL), w->codes);
    four_lanes fours[LANES / 4];
    UNROLLED for (size_t i = 0; i < LANES / 4; i++) {
        const uint32_t even = bits_of(r.scales[r.groups[2 * i]]);
        const uint32_t odd = bits_of(r.scales[r.groups[2 * i + 1]]);
        fours[i] = (four_lanes){even, even, odd, odd};
    }
    w->scale = (vf)v_join(fours);
}

/* The nibbles end the block, and an f16 scale starts it. */
INLINE void nibble_cells(row_cells r, unsigned block_bytes, decoded_cells *w) {
    put_field(r, field_of_parts(block_bytes - 16, block_bytes, 0), 4, 0, w);
    w->scale = low_f16s(block_shorts(r, block_bytes, 0, 0));
}

/* A byte of the bits serves two quads. Each nibble keeps its own bit of it, and a sum carries that
 * bit to the nibble's top. */
INLINE void add_fifth_bits(vu cell_bits, decoded_cells *w) {
    UNROLLED for (unsigned quad = 0; quad < CELL_QUADS; quad++) {
        const vu tops = (v_repeat_byte(cell_bits, quad / 2) & 0x88442211) + 0x00446677;
        w->codes[quad] |= bit_field(tops, quad % 2 * 4 + 3, 1, 4);
    }
}

INLINE void cells_Q4_0(row_cells r, decoded_cells *w) { nibble_cells(r, 18, w); }
INLINE void cells_IQ4_NL(row_cells r, decoded_cells *w) { nibble_cells(r, 18, w); }

INLINE void cells_Q4_1(row_cells r, decoded_cells *w) {
    nibble_cells(r, 20, w);
    w->minimum = low_f16s(block_shorts(r, 20, 2, 0));
}

INLINE void cells_Q5_0(row_cells r, decoded_cells *w) {
    nibble_cells(r, 22, w);
    add_fifth_bits(block_shorts(r, 22, 2, 2), w);
}

INLINE void cells_Q5_1(row_cells r, decoded_cells *w) {
    nibble_cells(r, 24, w);
    add_fifth_bits(block_shorts(r, 24, 4, 2), w);
    w->minimum = low_f16s(block_shorts(r, 24, 2, 0));
}

/* The two least scales are subnormal, which the kernels' floating-point mode takes as 0. */
INLINE void cells_MXFP4(row_cells r, decoded_cells *w) {
    put_field(r, field_of_parts(1, 17, 0), 4, 0, w);
    w->scale = (vf)((v_max_unsigned(block_shorts(r, 17, 0, 0) & 0xFF, v_splat_bits(1)) - 1) << 23);
}

/* ---- Blocks of 16 cells ---- */

/* Each 32 bytes hold `bits` bits of 8 / bits parts. */
INLINE void put_shared_field(row_cells r, unsigned offset, unsigned bits, unsigned to,
                             decoded_cells *w) {
    const cell_field one = {offset, {16, 0, 0, 0}, {0, 1, 2, 4}};
    const cell_field two = {offset, {16, 0, 0, 32}, {0, 2, 4, 0}};
    const cell_field four = {offset, {16, 0, 32, 64}, {0, 4, 0, 0}};
    put_field(r, bits == 1 ? one : bits == 2 ? two : four, bits, to, w);
}

/* The f16 at `offset`, in every lane. The load that brings it stays within the block. */
INLINE vf block_f16(row_cells r, size_t offset) {
    const size_t lane = min_size(offset / 2, LANES - 1);
    return v_splat(v_load_f16(r.from + offset - 2 * lane)[lane]);
}

/* For each lane, its own byte of the 16 at `offset`. A lookup gives 0 for the lane's other bytes.
 */
INLINE vu picked_bytes(row_cells r, size_t offset, vu index) {
    return v_lookup(v_load_table(r.from + offset), index | 0x80808000);
}

INLINE void cells_Q2_K(row_cells r, decoded_cells *w) {
    put_shared_field(r, 16, 2, 0, w);
    const vu factors = v_load_u8(r.from + r.first);
    w->scale = block_f16(r, 80) * v_to_float((vi)(factors & 15));
    w->minimum = -block_f16(r, 82) * v_to_float((vi)(factors >> 4));
}

INLINE void cells_Q3_K(row_cells r, decoded_cells *w) {
    put_shared_field(r, 32, 2, 0, w);
    put_shared_field(r, 0, 1, 2, w);
    const vu cell = cell_numbers(r);
    const vu low = picked_bytes(r, 94, 2 + cell % 8) >> cell / 8 * 4;
    const vu high = v_move_bits(picked_bytes(r, 94, 10 + cell % 4), cell / 4 * 2, 4);
    w->scale = block_f16(r, 108) * v_to_float((vi)((low & 15) | (high & 48)) - 32);
}

/* A part's first lane works out its scale, and the second its minimum. The first four parts'
 * factors are the low six bits of a byte. Each later one is a nibble, and the top two bits of the
 * byte four parts before. */
INLINE void scale_and_minimum_of_cells(row_cells r, decoded_cells *w) {
    const vu part = cell_numbers(r) / 2, is_minimum = cell_numbers(r) % 2, is_later = 0 - part / 4;
    const vu own = 4 + 4 * is_minimum + part % 4, from_top = is_later & 48;
    const vu low = picked_bytes(r, 0, (own & ~is_later) | ((8 + part) & is_later)) >>
                   (is_later & 4 * is_minimum);
    const vu factors = (low & (63 ^ from_top)) | (picked_bytes(r, 0, own) >> 2 & from_top);
    const vf both_f16s = v_splat_word(r.from);
    const vu both = (vu)(v_load_f16(&both_f16s) * v_to_float((vi)factors));
    const vu first_lanes = 0x03020100 + (v_lane_numbers() & 2) * EACH_BYTE(4);
    w->scale = (vf)v_lookup(both, first_lanes);
    w->minimum = -(vf)v_lookup(both, first_lanes + EACH_BYTE(4));
}

INLINE void cells_Q4_K(row_cells r, decoded_cells *w) {
    put_shared_field(r, 16, 4, 0, w);
    scale_and_minimum_of_cells(r, w);
}

INLINE void cells_Q5_K(row_cells r, decoded_cells *w) {
    put_shared_field(r, 48, 4, 0, w);
    put_shared_field(r, 16, 1, 4, w);
    scale_and_minimum_of_cells(r, w);
}

INLINE void cells_Q6_K(row_cells r, decoded_cells *w) {
    put_field(r, (cell_field){0, {16, 32, 0, 64}, {0, 0, 4, 0}}, 4, 0, w);
    put_shared_field(r, 128, 2, 4, w);
    w->scale = block_f16(r, 208) * v_to_float((vi)(v_load_u8(r.from + 192 + r.first) << 24) >> 24);
}

INLINE void cells_IQ4_XS(row_cells r, decoded_cells *w) {
    put_field(r, field_of_parts(8, 16, 0), 4, 0, w);
    const vu part = cell_numbers(r) / 2;
    const vu low = (vu)v_splat_word(r.from + 4) >> 4 * part;
    const vu high = (vu)v_splat_word(r.from) >> (12 + 2 * part);
    w->scale = block_f16(r, 0) * v_to_float((vi)((low & 15) | (high & 48)) - 32);
}

#endif
