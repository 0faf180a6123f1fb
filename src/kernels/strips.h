/* The three ways in which a strip's slice changes form: it is packed from the caller's rows,
 * decoded into codes and scales, or widened to a strip of f32. */
#ifndef SWIGLU_KERNELS_STRIPS_H
#define SWIGLU_KERNELS_STRIPS_H

#include "kernels/decoders/floats.h"

INLINE void pack_strip(const format *f, packer *pack, strip_source source, uint8_t *strip,
                       prefetcher *ahead) {
    const size_t step = max_size(f->block_length, PART);
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < STRIP; row += LANES) {
        packing p = {source.data + row * source.stride,
                     source.stride,
                     strip,
                     row,
                     NULL,
                     source.scales_stride};
        if (f->type == SWIGLU_I8_GROUPED) p.scales = source.scales + row * source.scales_stride;
        size_t left_in_group = source.left_in_group;
        ROLLED for (size_t column = 0; column < source.depth; column += step) {
            prefetch_for(&lines, PACKING_WORK * LANES * step);
            pack(p);
            p.from += source_bytes(f, step);
            p.block += strip_bytes(f, step);
            if (f->type == SWIGLU_I8_GROUPED && (left_in_group -= step) == 0) {
                left_in_group = source.group_size;
                p.scales++;
            }
        }
    }
    *ahead = lines;
}

/* An [in, out] matrix of f32 is in the packed order already. */
static inline void pack_transposed(const strip_source *source, uint8_t *strip, prefetcher *ahead) {
    enum { PLANE = STRIP * sizeof(float) };
    const strip_source s = *source;
    prefetcher lines = *ahead;
    for (size_t column = 0; column < s.depth; column++) {
        prefetch_for(&lines, PACKING_WORK * STRIP);
        UNROLLED for (size_t i = 0; i < PLANE; i += sizeof(vu)) {
            v_store_bits(strip + column * PLANE + i, v_load_bits(s.data + column * s.stride + i));
        }
    }
    if (s.depth % 2) memset(strip + s.depth * PLANE, 0, PLANE);
    *ahead = lines;
}

INLINE void store_decoded(const format *f, const decoded_part *w, uint8_t less, decoded_part *to) {
    UNROLLED for (size_t quad = 0; quad < QUADS; quad++) {
        to->codes[quad] = v_subtract_bytes(w->codes[quad], less);
    }
    UNROLLED for (size_t half = 0; half < PART / f->scale_length; half++) {
        to->scale[half] = w->scale[half];
        if (f->has_minimum) to->minimum[half] = w->minimum[half];
    }
}

INLINE void decode_parts(const format *f, decoder *decode, const uint8_t *strip, size_t first,
                         size_t count, uint8_t less, decoded_part *to) {
    const size_t parts = f->block_length / PART;
    ROLLED for (size_t part = first; part < first + count; part++) {
        const uint8_t *block = strip + part / parts * STRIP * f->packed_bytes;
        UNROLLED for (unsigned phase = 0; phase < f->period; phase++) {
            if (part % f->period != phase) continue;
            ROLLED for (size_t row = 0; row < STRIP; row += LANES) {
                decoded_part w;
                decode_part(f, decode, (packed_part){block, row, part % parts, phase}, &w);
                store_decoded(f, &w, less, to++);
            }
        }
    }
}

/* With signed codes and a minimum of -0 where there is none, one formula serves every type. */
typedef struct weight_scale {
    vf scale, minimum;
} weight_scale;

INLINE void decode_signed(const packed_slice *s, size_t strip, size_t first, size_t count,
                          decoded_part *to) {
    s->decode(s->data + strip * s->stride, first, count, (uint8_t)stored_centre(s->format->centre),
              to);
}

INLINE weight_scale scale_of_half(const format *f, const decoded_part *w, size_t half) {
    const size_t own = f->scale_length == PART ? 0 : half;
    return (weight_scale){w->scale[own], f->has_minimum ? w->minimum[own] : v_splat(-0.0F)};
}

/* A scale times a code is exact in every type with a minimum, so fusing the sum changes nothing. */
INLINE vf weight_of(const decoded_part *w, weight_scale s, size_t quad, size_t byte) {
    return v_accumulate(v_to_float((vi)top_bytes(&w->codes[quad], byte) >> 24), s.scale, s.minimum);
}

static inline void widen_quantised(const packed_slice *s, size_t strip, float *to,
                                   prefetcher *ahead) {
    const format f = *s->format;
    const size_t parts = s->depth / PART;
    decoded_part decoded[SLICE / PART * STRIP_VECTORS];
    decode_signed(s, strip, 0, parts, decoded);
    prefetcher lines = *ahead;
    for (size_t i = 0; i < parts * STRIP_VECTORS; i++) {
        float *values = to + i / STRIP_VECTORS * PART * STRIP + i % STRIP_VECTORS * LANES;
        prefetch_for(&lines, WIDENING_WORK * LANES * PART);
        UNROLLED for (size_t half = 0; half < 2; half++) {
            const weight_scale scale = scale_of_half(&f, &decoded[i], half);
            UNROLLED for (size_t k = half * PART / 2; k < (half + 1) * PART / 2; k++) {
                v_store(values + k * STRIP, weight_of(&decoded[i], scale, k / 4, k % 4));
            }
        }
    }
    *ahead = lines;
}

INLINE void widen_floats(const format *f, packed_slice s, size_t strip, float *to,
                         prefetcher *ahead) {
    prefetcher lines = *ahead;
    const uint8_t *pair = s.data + strip * s.stride;
    for (size_t k = 0; k < s.depth; k += 2, pair += strip_bytes(f, 2)) {
        prefetch_for(&lines, WIDENING_WORK * 2 * STRIP);
        UNROLLED for (size_t row = 0; row < STRIP; row += LANES) {
            const uint8_t *rows = pair + float_row_offset(f, row);
            v_store(to + k * STRIP + row, float_weights(f, rows, 0));
            v_store(to + (k + 1) * STRIP + row, float_weights(f, rows, 1));
        }
    }
    *ahead = lines;
}

#endif
