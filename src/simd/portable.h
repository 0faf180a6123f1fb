/* Any little-endian CPU: the compiler maps these four lanes onto what the target has. */
#ifndef SWIGLU_SIMD_PORTABLE_H
#define SWIGLU_SIMD_PORTABLE_H

#ifndef SWIGLU_COMPACT
#define SWIGLU_COMPACT
#endif
#include "simd/generic.h"

INLINE vu v_max_unsigned(vu a, vu b) { return select_bits(a < b, b, a); }

INLINE vf v_at_least(vf x, vf bound) { return v_if_less(x, bound, bound, x); }
INLINE vf v_at_most(vf x, vf bound) { return v_if_less(bound, x, bound, x); }

INLINE vu v_lookup(vu table, vu bytes) {
    uint8_t entries[sizeof table], found[sizeof bytes];
    v_store_bits(entries, table);
    v_store_bits(found, bytes);
    for (size_t i = 0; i < sizeof found; i++) found[i] = entries[found[i]];
    return v_load_bits(found);
}

INLINE vu v_repeat_byte(vu x, unsigned byte) { return (x >> 8 * byte & 0xFF) * 0x01010101U; }

INLINE vi low_shorts(vu x) { return (vi)(x << 16) >> 16; }

INLINE vi v_dot_shorts(vi sum, vu a, vu b) {
    return sum + low_shorts(a) * low_shorts(b) + ((vi)a >> 16) * ((vi)b >> 16);
}

INLINE vi v_add_shorts(vi partial) { return low_shorts((vu)partial) + (partial >> 16); }

#endif
