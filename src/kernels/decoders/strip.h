/* Writing and reading one block of a packed strip; docs/internals.md draws one.
 *
 * A packed block is a series of planes. A plane holds one field of all STRIP rows, so a vector
 * loads it for LANES rows at once. Offsets here count one row's bytes. A 4-byte plane of codes has
 * a quad in each lane: four neighbouring weights, as the 8-bit dot instructions want.
 *
 * But for the codebook types, the planes of a long block lie in the order in which they are needed,
 * scales first, because some CPUs prefetch well only what is read in order.
 *
 * A quantised type brings a packer and a decoder. Any bytes at all must be safe for both. */
#ifndef SWIGLU_KERNELS_DECODERS_STRIP_H
#define SWIGLU_KERNELS_DECODERS_STRIP_H

#include "kernels/table.h"
#include "simd/vector.h"

enum { QUADS = PART / 4, STRIP_VECTORS = STRIP / LANES, PANEL_VECTORS = PANEL / LANES };

#define EACH_BYTE(value) (0x01010101U * (value))

/* ---- Reading ---- */

/* One part of LANES rows of a packed block, from row `lane` on. */
typedef struct packed_part {
    const uint8_t *block;
    size_t lane; /* of the strip's sixteen: its row */
    size_t part;
    unsigned phase; /* part % period. It is a literal, and so are the shifts that follow from it */
    bool is_streamed; /* the loads keep to the decoder's order: see touch_in_order */
} packed_part;

/* A type with a scale for each 16 weights fills the second scale and minimum too. The codes lie in
 * the middle, since a load that brings one of their bytes into place reads some on either side. */
typedef struct decoded_part {
    vf scale[2];
    vu codes[QUADS];
    vf minimum[2];
} decoded_part;

typedef void decoder(packed_part p, decoded_part *w);

INLINE const uint8_t *plane(packed_part p, size_t offset, size_t width) {
    return p.block + p.lane * width + offset * STRIP;
}

INLINE vu word_at(packed_part p, size_t offset) {
    const vu word = v_load_bits(plane(p, offset, 4));
    if (p.is_streamed) v_have_by_now(word);
    return word;
}

INLINE vf f16_at(packed_part p, size_t offset) { return v_load_f16(plane(p, offset, 2)); }
INLINE vu low_nibbles(vu bytes) { return bytes & EACH_BYTE(15); }

/* In each byte, the `bits` bits from bit `from` on, moved to bit `to`. */
INLINE vu bit_field(vu bytes, unsigned from, unsigned bits, unsigned to) {
    return (from > to ? bytes >> (from - to) : bytes << (to - from)) &
           EACH_BYTE(((1U << bits) - 1) << to);
}

/* Each word's given byte as its lane's top one. The load does the shifting, and so reads up to
 * three bytes before the words. */
INLINE vu top_bytes(const void *words, size_t byte) {
    return v_load_bits((const uint8_t *)words + byte - 3);
}

/* A row's index-th byte in the 4-byte planes from `offset` on, which is not 0, as the top byte. */
INLINE vu byte_at(packed_part p, size_t offset, size_t index) {
    if (p.is_streamed && LANES == 16 &&
        __builtin_constant_p(index)) /* the word then waits in a register */
        return word_at(p, offset + index / 4 * 4) << (24 - index % 4 * 8);
    return top_bytes(plane(p, offset + index / 4 * 4, 4), index % 4);
}

INLINE vf signed_byte_at(packed_part p, size_t offset, size_t index) {
    return v_to_float((vi)byte_at(p, offset, index) >> 24);
}

/* Signed dot instructions take byte-wide codes as signed numbers, which need no centre. */
INLINE uint32_t stored_centre(uint32_t centre) { return DOT_SIGNED && centre == 128 ? 0 : centre; }

/* Some types store seven signs of eight, and the last makes the number of minuses even. */
INLINE vu with_eighth_signs(vu sevens) {
    vu parity = sevens ^ sevens << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    return sevens | (parity & EACH_BYTE(128));
}

INLINE vu table_of_codes(const format *f) {
    return v_load_table(f->table) ^ EACH_BYTE(f->centre - stored_centre(f->centre));
}

/* Runs the decoder, and then the type's table if it has one. */
INLINE void decode_part(const format *f, decoder *decode, packed_part p, decoded_part *w) {
    decode(p, w);
#ifdef HAS_VBMI
    if (has_small_codebook(f)) return; /* its decoder has applied the table */
#endif
    if (!f->table) return;
    const vu table = table_of_codes(f);
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        w->codes[quad] = v_lookup(table, w->codes[quad]);
    }
}

/* ---- Writing ---- */

/* LANES rows on their way from the caller's blocks into a packed one. */
typedef struct packing {
    const uint8_t *from;
    size_t stride;
    uint8_t *block;
    size_t lane;
    const float *scales; /* grouped int8: the first row's, for this block */
    size_t scales_stride, left_in_group;
} packing;

typedef void packer(packing p);

INLINE packing start_packing(const format *f, const strip_source *source, size_t row,
                             uint8_t *block, size_t lane) {
    const float *scales =
        f->type == SWIGLU_I8_GROUPED ? source->scales + row * source->scales_stride : NULL;
    return (packing){source->data + row * source->stride,
                     source->stride,
                     block,
                     lane,
                     scales,
                     source->scales_stride,
                     source->left_in_group};
}

/* Floats go PART columns at a time. */
INLINE void to_next_block(const format *f, const strip_source *source, packing *p) {
    p->from += source_bytes(f, max_size(f->block_length, PART));
    if (f->type != SWIGLU_I8_GROUPED || (p->left_in_group -= PART) > 0) return;
    p->left_in_group = source->group_size;
    p->scales++;
}

INLINE uint8_t *plane_to_fill(packing p, size_t offset, size_t width) {
    return p.block + p.lane * width + offset * STRIP;
}

/* The i-th word of the 16 bytes at `offset`, all of which must lie within the block. */
INLINE vu source_word(packing p, size_t offset, size_t i) {
    vu words[4];
    v_load_columns(p.from + offset, p.stride, 4, words);
    return words[i];
}

INLINE void put_word(packing p, size_t offset, vu word) {
    v_store_bits(plane_to_fill(p, offset, 4), word);
}

INLINE void put_short(packing p, size_t offset, vu value) {
    v_store_u16(plane_to_fill(p, offset, 2), value);
}

INLINE void put_shorts(packing p, size_t offset, vu word) {
    put_short(p, offset, word);
    put_short(p, offset + 2, word >> 16);
}

INLINE void move_few_words(packing p, size_t from, size_t to, size_t count, uint32_t flip) {
    vu words[8];
    v_load_columns(p.from + from, p.stride, count, words);
    UNROLLED for (size_t i = 0; i < count; i++) { put_word(p, to + 4 * i, words[i] ^ flip); }
}

/* Moves a multiple of 16 bytes as they are, but for the bits in `flip`. */
INLINE void move_words(packing p, size_t from, size_t to, size_t bytes, uint32_t flip) {
    ROLLED for (size_t done = 0; done < bytes / 32 * 32; done += 32) {
        move_few_words(p, from + done, to + done, 8, flip);
    }
    if (bytes % 32) move_few_words(p, from + bytes - 16, to + bytes - 16, 4, flip);
}

/* A word is a quad, and each of its bytes has fields of several parts. This swaps fields of `bits`
 * bits between words that are as many apart. Done for 4 and then each smaller power of two down to
 * the fields' width w, it gives each part w neighbouring words of its own. The part's quad q is
 * then field q / w of word q % w. */
INLINE void exchange_fields(vu words[8], unsigned bits) {
    const uint32_t low = EACH_BYTE(bits == 4 ? 0x0F : bits == 2 ? 0x33 : 0x55);
    UNROLLED for (unsigned i = 0; i < 8; i++) {
        if (i & bits) continue;
        const vu differ = (words[i] >> bits ^ words[i + bits]) & low;
        words[i] ^= differ << bits;
        words[i + bits] ^= differ;
    }
}

/* Many blocks are an f16 scale and then whole words. Packed, the scale follows the words. */
INLINE void pack_with_scale_last(packing p, size_t bytes, uint32_t flip) {
    move_words(p, 2, 0, bytes / 16 * 16, flip);
    if (bytes % 16) move_few_words(p, 2 + bytes - 16, bytes - 16, 4, flip);
    put_short(p, bytes, source_word(p, 0, 0));
}

INLINE vu swap_bits(vu x, uint32_t mask, unsigned distance) {
    const vu differ = (x ^ x >> distance) & mask;
    return x ^ differ ^ differ << distance;
}

/* Some files give neighbouring weights neighbouring bits. These two move weight 4 q + b to byte b,
 * as its q-th field, so that one shift lines up a quad. */
INLINE vu pairs_by_quad(vu pairs) {
    return swap_bits(swap_bits(pairs, 0x00CC00CC, 6), 0x0000F0F0, 12);
}

INLINE vu bits_by_quad(vu bits) {
    return pairs_by_quad(swap_bits(swap_bits(bits, 0x22222222, 1), 0x0A0A0A0A, 3));
}

#endif
