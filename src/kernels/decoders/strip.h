/* Reading and writing one block of a packed strip.
 *
 * A packed block is a series of planes. Each plane holds one field of all STRIP rows, so a vector
 * loads it for LANES rows at once. Offsets here count one row's bytes. A 4-byte plane of codes has
 * four neighbouring weights in a lane, as the 8-bit dot instructions want.
 *
 * A family of types supplies three functions: pack, codes and scales. */
#ifndef SWIGLU_KERNELS_DECODERS_STRIP_H
#define SWIGLU_KERNELS_DECODERS_STRIP_H

#include "kernels/table.h"
#include "simd/vector.h"

enum { QUADS = BLOCK / 4 };

/* LANES rows of a packed block, from row `lane` on. `part` is which BLOCK of a longer block. */
typedef struct packed_rows {
    const uint8_t *block;
    size_t lane;
    unsigned part;
} packed_rows;

typedef struct block_scales {
    vf scale[2]; /* the second for HALF_SCALES only */
    vf minimum;
} block_scales;

/* A tile may reach past a short panel's last strip. It then repeats that one, to no effect. */
INLINE const uint8_t *strip_of_row(const slice_product *p, size_t row) {
    return p->weights + min_size(row / STRIP, p->strips - 1) * p->strip_stride;
}

INLINE const uint8_t *plane(packed_rows p, size_t offset, size_t width) {
    return p.block + p.lane * width + offset * STRIP;
}

INLINE vu word_at(packed_rows p, size_t offset) { return v_load_bits(plane(p, offset, 4)); }
INLINE vf f16_at(packed_rows p, size_t offset) { return v_load_f16(plane(p, offset, 2)); }
INLINE vu low_nibbles(vu bytes) { return bytes & 0x0F0F0F0F; }

/* LANES rows on their way from the caller's blocks into a packed one. */
typedef struct packing {
    const uint8_t *from;
    size_t stride;
    uint8_t *block;
    size_t lane;
} packing;

INLINE uint8_t *target(packing p, size_t offset, size_t width) {
    return p.block + p.lane * width + offset * STRIP;
}

/* The i-th word of the 16 bytes at `offset`, all of which must lie within the block. */
INLINE vu source_word(packing p, size_t offset, size_t i) {
    vu words[4];
    v_load_columns(p.from + offset, p.stride, 4, words);
    return words[i];
}

INLINE void put_word(packing p, size_t offset, vu word) {
    v_store_bits(target(p, offset, 4), word);
}
INLINE void put_half(packing p, size_t offset, vu half) { v_store_u16(target(p, offset, 2), half); }

INLINE void put_halves(packing p, size_t offset, vu word) {
    put_half(p, offset, word);
    put_half(p, offset + 2, word >> 16);
}

INLINE void move_run(packing p, size_t from, size_t to, size_t count, uint32_t flip) {
    vu words[8];
    v_load_columns(p.from + from, p.stride, count, words);
    UNROLLED for (size_t i = 0; i < count; i++) { put_word(p, to + 4 * i, words[i] ^ flip); }
}

/* Moves a multiple of 16 bytes as they are, but for the bits in `flip`. */
INLINE void move_words(packing p, size_t from, size_t to, size_t bytes, uint32_t flip) {
    for (; bytes >= 32; bytes -= 32, from += 32, to += 32) move_run(p, from, to, 8, flip);
    if (bytes) move_run(p, from, to, 4, flip);
}

#endif
