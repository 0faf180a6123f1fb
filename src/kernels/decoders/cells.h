/* Decoding a row as it lies in the caller's memory, for the common types.
 *
 * A cell is half a part: 16 weights, which have one scale in every type. Here a lane holds a cell,
 * and a turn is the one or more vectors that hold some whole blocks of one row. So the row is read
 * from start to end. */
#ifndef SWIGLU_KERNELS_DECODERS_CELLS_H
#define SWIGLU_KERNELS_DECODERS_CELLS_H

#include "kernels/decoders/strip.h"

enum { CELL = PART / 2, CELL_QUADS = CELL / 4 };

/* One vector of the turn that starts at `from`. */
typedef struct row_cells {
    const uint8_t *from;
    vu numbers; /* of each lane's cell in the turn: literals */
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

INLINE vu weighted_bits(vu n, const unsigned weights[4]) {
    return (n & 1) * weights[0] + (n >> 1 & 1) * weights[1] + (n >> 2 & 1) * weights[2] +
           (n >> 3) * weights[3];
}

/* What each bit of a lane's place in the turn adds to its cell's number. */
typedef struct cell_order {
    unsigned of_bit[4];
} cell_order;

/* Shuffles limit eight lanes. So cells that share bytes take the same lane of two vectors, which
 * then share one transposition, and cells 16 bytes apart take a vector's halves, for one load. */
INLINE cell_order order_of_cells(const format *f) {
    if (LANES != 8) return (cell_order){{1, 2, 4, 8}};
    switch (f->type) {
    case SWIGLU_Q8_0:
    case SWIGLU_I8_GROUPED: return (cell_order){{2, 4, 1, 8}};
    case SWIGLU_Q4_K:
    case SWIGLU_Q5_K: return (cell_order){{1, 4, 8, 2}};
    case SWIGLU_Q2_K:
    case SWIGLU_Q3_K:
    case SWIGLU_Q6_K: return (cell_order){{2, 8, 1, 4}};
    default: return (cell_order){{2, 4, 8, 1}};
    }
}

INLINE size_t turn_columns(const format *f) {
    return order_of_cells(f).of_bit[3] != 8 ? SLICE : max_size(f->block_length, LANES * CELL);
}

/* For the vector that starts at the turn's place `first`. */
INLINE vu cell_numbers(const format *f, unsigned first) {
    const cell_order order = order_of_cells(f);
    return weighted_bits(v_lane_numbers() + first, order.of_bit);
}

/* Each cell's 16 bytes, as four words. */
INLINE void load_field(row_cells r, cell_field field, vu words[CELL_QUADS]) {
    v_load_cells(r.from + field.offset, weighted_bits(r.numbers, field.bytes), words);
}

/* Puts a field of `bits` bits into the codes, from bit `to` on. That of bit 0 comes first, and
 * starts them. */
INLINE void put_field(row_cells r, cell_field field, unsigned bits, unsigned to, decoded_cells *w) {
    const vu shifts = weighted_bits(r.numbers, field.bits);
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
                         offset + weighted_bits(r.numbers, field.bytes));
}

/* The same as f16s. On eight lanes the integer units collect them, as those have time to spare. */
INLINE vf block_f16s(row_cells r, unsigned block_bytes, unsigned offset) {
    uint64_t fours[LANES / 4] = {0};
    UNROLLED for (size_t lane = 0; LANES == 8 && lane < LANES; lane++) {
        uint16_t bits;
        memcpy(&bits, r.from + r.numbers[lane] / 2 * block_bytes + offset, sizeof bits);
        fours[lane / 4] |= (uint64_t)bits << lane % 4 * 16;
    }
    if (LANES != 8) v_store_u16(fours, block_shorts(r, block_bytes, offset, 0));
    typedef uint64_t two_fours __attribute__((vector_size(16)));
    const two_fours joined = {fours[0], fours[LANES == 8]};
    return v_load_f16(LANES == 8 ? (const void *)&joined : fours);
}

INLINE void cells_Q8_0(row_cells r, decoded_cells *w) {
    load_field(r, field_of_parts(2, 34, CELL), w->codes);
    w->scale = block_f16s(r, 34, 0);
}

INLINE void cells_I8_GROUPED(row_cells r, decoded_cells *w) {
    load_field(r, field_of_parts(0, 32, CELL), w->codes);
    four_lanes fours[LANES / 4];
    UNROLLED for (size_t lane = 0; lane < LANES; lane++) {
        fours[lane / 4][lane % 4] = bits_of(r.scales[r.groups[r.numbers[lane] / 2]]);
    }
    w->scale = (vf)v_join(fours);
}

/* The nibbles end the block, and an f16 scale starts it. */
INLINE void nibble_cells(row_cells r, unsigned block_bytes, decoded_cells *w) {
    put_field(r, field_of_parts(block_bytes - 16, block_bytes, 0), 4, 0, w);
    w->scale = block_f16s(r, block_bytes, 0);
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
    w->minimum = block_f16s(r, 20, 2);
}

INLINE void cells_Q5_0(row_cells r, decoded_cells *w) {
    nibble_cells(r, 22, w);
    add_fifth_bits(block_shorts(r, 22, 2, 2), w);
}

INLINE void cells_Q5_1(row_cells r, decoded_cells *w) {
    nibble_cells(r, 24, w);
    add_fifth_bits(block_shorts(r, 24, 4, 2), w);
    w->minimum = block_f16s(r, 24, 2);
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

/* Of 16 bytes, one for each cell. */
INLINE vu own_bytes(row_cells r, size_t offset) {
    return LANES == 8 ? picked_bytes(r, offset, r.numbers)
                      : v_load_u8(r.from + offset + r.numbers[0]);
}

INLINE void cells_Q2_K(row_cells r, decoded_cells *w) {
    put_shared_field(r, 16, 2, 0, w);
    const vu factors = own_bytes(r, 0);
    w->scale = block_f16(r, 80) * v_to_float((vi)(factors & 15));
    w->minimum = -block_f16(r, 82) * v_to_float((vi)(factors >> 4));
}

INLINE void cells_Q3_K(row_cells r, decoded_cells *w) {
    put_shared_field(r, 32, 2, 0, w);
    put_shared_field(r, 0, 1, 2, w);
    const vu cell = r.numbers;
    const vu low = picked_bytes(r, 94, 2 + cell % 8) >> cell / 8 * 4;
    const vu high = v_move_bits(picked_bytes(r, 94, 10 + cell % 4), cell / 4 * 2, 4);
    w->scale = block_f16(r, 108) * v_to_float((vi)((low & 15) | (high & 48)) - 32);
}

/* A part's first lane works out its scale, and the second its minimum. The first four parts'
 * factors are the low six bits of a byte. Each later one is a nibble, and the top two bits of the
 * byte four parts before. */
INLINE void scale_and_minimum_of_cells(row_cells r, decoded_cells *w) {
    const vu part = r.numbers / 2, is_minimum = r.numbers % 2, is_later = 0 - part / 4;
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
    w->scale = block_f16(r, 208) * v_to_float((vi)(own_bytes(r, 192) << 24) >> 24);
}

INLINE void cells_IQ4_XS(row_cells r, decoded_cells *w) {
    put_field(r, field_of_parts(8, 16, 0), 4, 0, w);
    const vu part = r.numbers / 2;
    const vu low = (vu)v_splat_word(r.from + 4) >> 4 * part;
    const vu high = (vu)v_splat_word(r.from) >> (12 + 2 * part);
    w->scale = block_f16(r, 0) * v_to_float((vi)((low & 15) | (high & 48)) - 32);
}

#endif
