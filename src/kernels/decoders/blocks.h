/* From a type to its family's decoder. */
#ifndef SWIGLU_KERNELS_DECODERS_BLOCKS_H
#define SWIGLU_KERNELS_DECODERS_BLOCKS_H

#include "kernels/decoders/bytes.h"
#include "kernels/decoders/k_quants.h"
#include "kernels/decoders/nibbles.h"

/* The rows from `row` on of the BLOCK that starts at `column`, in the strip at `strip`. */
INLINE packed_rows rows_at(swiglu_type type, const uint8_t *strip, size_t row, size_t column) {
    const format f = format_of(type);
    return (packed_rows){strip + blocks_in(&f, column) * STRIP * f.packed_bytes, row,
                         (unsigned)(column % f.block_length / BLOCK)};
}

/* The unsigned codes of weights 4 quad to 4 quad + 3, a byte each. */
INLINE vu codes_of(swiglu_type type, packed_rows p, unsigned quad) {
    switch (type) {
    case SWIGLU_Q8_0:
    case SWIGLU_I8_GROUPED: return byte_codes(p, quad);
    case SWIGLU_Q4_K:
    case SWIGLU_Q5_K: return q4_k_codes(type, p, quad);
    case SWIGLU_Q6_K: return q6_k_codes(p, quad);
    default: return nibble_codes(type, p, quad);
    }
}

INLINE block_scales scales_of(swiglu_type type, packed_rows p) {
    switch (type) {
    case SWIGLU_Q8_0:
    case SWIGLU_I8_GROUPED: return byte_scales(type, p);
    case SWIGLU_Q4_K:
    case SWIGLU_Q5_K: return q4_k_scales(p);
    case SWIGLU_Q6_K: return q6_k_scales(p);
    default: return nibble_scales(type, p);
    }
}

INLINE void pack_block(swiglu_type type, packing p, const strip_source *source, size_t column) {
    switch (type) {
    case SWIGLU_Q8_0: pack_q8_0(p); break;
    case SWIGLU_I8_GROUPED:
        pack_grouped(p,
                     source->scales + p.lane * source->scales_stride + column / source->group_size,
                     source->scales_stride);
        break;
    case SWIGLU_Q4_K:
    case SWIGLU_Q5_K: pack_q4_k(type, p); break;
    case SWIGLU_Q6_K: pack_q6_k(p); break;
    default: pack_nibbles(type, p);
    }
}

/* Weight 4 quad + byte. A scale times a code is exact in every type with a minimum, so fusing the
 * sum changes nothing. */
INLINE vf weight_of(swiglu_type type, const block_scales *s, vu codes, unsigned quad,
                    unsigned byte) {
    const format f = format_of(type);
    const vi code = (vi)(codes >> (8 * byte) & 0xFF);
    if (f.coding == WITH_MINIMUM) return v_accumulate(v_to_float(code), s->scale[0], s->minimum);
    return v_to_float(code - (int32_t)f.centre) * s->scale[f.coding == HALF_SCALES && quad >= 4];
}

#endif
