/* A bf16 strip in 12 bits a weight. A weight keeps its low byte. Its high byte, which is its sign
 * and most of its exponent, becomes a 4-bit index into a table. Four vectors so become three. */
#ifndef SWIGLU_KERNELS_COMPRESSION_H
#define SWIGLU_KERNELS_COMPRESSION_H

#include "kernels/decoders/floats.h"

/* A unit is one vector of rows in one band: two vectors of low bytes, and one of indices. In a
 * plain strip, it is one vector of each of four planes. */
enum { UNIT_BYTES = 3 * sizeof(vu), PAIR_PLANE = 4 * STRIP };

/* Turns a strip of f32 or f16 into one of bf16 where it lies. Gives false if that lost a bit. */
INLINE bool narrow_floats(const format *f, uint8_t *strip, size_t depth) {
    vu lost = {0};
    for (size_t k = 0; k < depth; k += 2) {
        vu pairs[STRIP_VECTORS];
        UNROLLED for (size_t v = 0; v < STRIP_VECTORS; v++) {
            const uint8_t *rows = strip + strip_bytes(f, k) + float_row_offset(f, v * LANES);
            const vu even = (vu)float_weights(f, rows, 0), odd = (vu)float_weights(f, rows, 1);
            lost |= even | odd;
            pairs[v] = even >> 16 | odd;
        }
        memcpy(strip + strip_bytes(&format_BF16, k), pairs, sizeof pairs);
    }
    return v_max_across(lost << 16) == 0;
}

static inline bool narrow_to_bf16(const format *f, uint8_t *strip, size_t depth) {
    return f->type == SWIGLU_F16 ? narrow_floats(&format_F16, strip, depth)
                                 : narrow_floats(&format_F32, strip, depth);
}

/* The table has both signs of the largest size and of the seven below it. Where zeros are common,
 * as in a pruned model, they take the lowest one's place. Gives that lowest size. */
INLINE uint8_t choose_high_bytes(const uint8_t *strip, size_t bytes, uint8_t table[16]) {
    vu largest = {0}, zeros = {0};
    for (size_t i = 0; i < bytes; i += sizeof(vu)) {
        const vu sizes = v_load_bits(strip + i) & 0x7F007F00;
        largest = v_max_unsigned(largest, v_max_unsigned(sizes, sizes << 16));
        zeros = (vu)((vs)zeros - ((vs)sizes == 0));
    }
    const uint8_t lowest = (uint8_t)(max_size(v_max_across(largest) >> 24, 7) - 7);
    for (unsigned i = 0; i < 16; i++) table[i] = (uint8_t)(i / 8 << 7 | (lowest + i % 8));
    if (v_sum_across((zeros & 0xFFFF) + (zeros >> 16)) > OWN_PATCHES) {
        table[0] = 0;
        table[8] = 0x80;
    }
    return lowest;
}

/* Interleaving 32 bytes five times puts them back, so four times undo it once. */
INLINE void separate_bytes(vu pair[2]) {
    UNROLLED for (int i = 0; i < 4; i++) { v_interleave(pair[0], pair[1], pair); }
}

static inline void compress_strip(const uint8_t *strip, size_t bands, compressed_strip *to) {
    const size_t bytes = strip_bytes(&format_BF16, bands * BAND_COLUMNS);
    const uint8_t lowest = choose_high_bytes(strip, bytes, to->high_bytes);
    uint8_t *out = to->weights;
    for (size_t unit = 0; unit < bands * STRIP_VECTORS; unit++, out += UNIT_BYTES) {
        const uint8_t *from =
            strip + unit / STRIP_VECTORS * 4 * PAIR_PLANE + unit % STRIP_VECTORS * sizeof(vu);
        vu indices = {0};
        UNROLLED for (size_t side = 0; side < 2; side++, from += 2 * PAIR_PLANE) {
            vu pair[2] = {v_load_bits(from), v_load_bits(from + PAIR_PLANE)};
            separate_bytes(pair);
            const vb above = (vb)v_subtract_bytes(pair[1] & EACH_BYTE(0x7F), lowest);
            indices |= ((vu)(above & (above > 0)) | bit_field(pair[1], 7, 1, 3)) << 4 * side;
            v_store_bits(out + side * sizeof(vu), pair[0]);
        }
        v_store_bits(out + 2 * sizeof(vu), indices);
    }
}

/* Gives two of a unit's four planes. */
INLINE void expand_side(const uint8_t *unit, vu table, size_t side, vu pairs[2]) {
    const vu indices = low_nibbles(v_shift_right(v_load_bits(unit + 2 * sizeof(vu)), 4 * side));
    v_interleave(v_load_bits(unit + side * sizeof(vu)), v_lookup(table, indices), pairs);
}

static inline void expand_bands(const compressed_strip *from, size_t first, size_t end,
                                uint8_t *strip, prefetcher *ahead) {
    const vu table = v_load_table(from->high_bytes);
    prefetcher lines = *ahead;
    ROLLED for (size_t band = first; band < end; band++) {
        prefetch_for(&lines, EXPANDING_WORK * STRIP * BAND_COLUMNS);
        UNROLLED for (size_t i = 0; i < 2 * STRIP_VECTORS; i++) {
            const size_t v = i / 2, side = i % 2;
            uint8_t *planes = strip + (4 * band + 2 * side) * PAIR_PLANE + v * sizeof(vu);
            vu pairs[2];
            expand_side(from->weights + band * BAND_BYTES + v * UNIT_BYTES, table, side, pairs);
            v_store_bits(planes, pairs[0]);
            v_store_bits(planes + PAIR_PLANE, pairs[1]);
        }
    }
    keep_progress(ahead, &lines);
}

#endif
