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
        packing p = start_packing(f, &source, row, strip, row);
        ROLLED for (size_t column = 0; column < source.depth; column += step) {
            prefetch_for(&lines, packing_work(f) * LANES * step);
            pack(p);
            to_next_block(f, &source, &p);
            p.block += strip_bytes(f, step);
        }
    }
    keep_progress(ahead, &lines);
}

/* An [in, out] matrix of f32 is in the packed order already. */
static inline void pack_transposed(const strip_source *source, uint8_t *strip, prefetcher *ahead) {
    enum { PLANE = STRIP * sizeof(float) };
    const strip_source s = *source;
    prefetcher lines = *ahead;
    for (size_t column = 0; column < s.depth; column++) {
        prefetch_for(&lines, packing_work(&format_F32) * STRIP);
        UNROLLED for (size_t i = 0; i < PLANE; i += sizeof(vu)) {
            v_store_bits(strip + column * PLANE + i, v_load_bits(s.data + column * s.stride + i));
        }
    }
    if (s.depth % 2) memset(strip + s.depth * PLANE, 0, PLANE);
    keep_progress(ahead, &lines);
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

INLINE void decode_parts(const format *f, decoder *decode, const uint8_t *strip, size_t count,
                         uint8_t less, decoded_part *to, size_t step, prefetcher *ahead) {
    const size_t parts = f->block_length / PART;
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < STRIP; row += LANES) {
        decoded_part *next = to + row / LANES;
        const uint8_t *block = strip;
        ROLLED for (size_t left = count / parts; left > 0;
                    left--, block += STRIP * f->packed_bytes) {
            ROLLED for (size_t first = 0; first < parts; first += f->period) {
                prefetch_for(&lines, (size_t)f->period * PART * LANES * DECODING_WORK);
                UNROLLED for (unsigned phase = 0; phase < f->period; phase++, next += step) {
                    decoded_part w;
                    decode_part(f, decode, (packed_part){block, row, first + phase, phase, false},
                                &w);
                    store_decoded(f, &w, less, next);
                }
            }
        }
    }
    keep_progress(ahead, &lines);
}

#define DECODING_OF(name)                                                                          \
    static inline void decode_parts_##name(const uint8_t *strip, size_t parts, uint8_t less,       \
                                           void *to, size_t step, prefetcher *ahead) {             \
        decode_parts(&format_##name, decode_##name, strip, parts, less, to, step, ahead);          \
    }

INLINE void decode_signed(const packed_slice *s, size_t strip, decoded_part *to, size_t step,
                          prefetcher *ahead) {
    s->decode(s->data + strip * s->stride, s->depth / PART,
              (uint8_t)stored_centre(s->format->centre), to, step, ahead);
}

/* Which of a part's scales a half of its weights has. */
INLINE size_t scale_of_half(const format *f, size_t half) {
    return f->scale_length == PART ? 0 : half;
}

/* The codes are signed. Those of a type with a minimum are never negative, so a mask will do, and
 * their product with the scale is exact, so fusing the sum changes nothing. */
INLINE vf weight_of(const decoded_part *w, size_t quad, size_t byte, vf scale, const vf *minimum) {
    const uint8_t *codes = (const uint8_t *)w + offsetof(decoded_part, codes) + quad * sizeof(vu);
    if (!minimum) return v_to_float((vi)top_bytes(codes, byte) >> 24) * scale;
    return v_multiply_add(v_to_float((vi)(v_load_bits(codes + byte) & 0xFF)), scale, *minimum);
}

INLINE void widen_half(bool has_minimum, const decoded_part *w, size_t half, size_t own,
                       float *to) {
    const vf scale = w->scale[own], minimum = has_minimum ? w->minimum[own] : scale;
    UNROLLED for (size_t k = 0; k < PART / 2; k++) {
        v_store(to + k * STRIP, weight_of(w, half * QUADS / 2 + k / 4, k % 4, scale,
                                          has_minimum ? &minimum : NULL));
    }
}

static inline void widen_quantised(const packed_slice *s, size_t strip, float *to,
                                   prefetcher *ahead) {
    const format f = *s->format;
    const size_t parts = s->depth / PART;
    decoded_part decoded[SLICE / PART * STRIP_VECTORS];
    decode_signed(s, strip, decoded, STRIP_VECTORS, ahead);
    prefetcher lines = *ahead;
    for (size_t i = 0; i < parts * STRIP_VECTORS; i++) {
        float *values = to + i / STRIP_VECTORS * PART * STRIP + i % STRIP_VECTORS * LANES;
        prefetch_for(&lines, WIDENING_WORK * LANES * PART);
        ROLLED for (size_t half = 0; half < 2; half++, values += PART / 2 * STRIP) {
            if (f.has_minimum)
                widen_half(true, &decoded[i], half, scale_of_half(&f, half), values);
            else
                widen_half(false, &decoded[i], half, scale_of_half(&f, half), values);
        }
    }
    keep_progress(ahead, &lines);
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
    keep_progress(ahead, &lines);
}

#endif
