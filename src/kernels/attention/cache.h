/* Reading the rows of a cache. */
#ifndef SWIGLU_KERNELS_ATTENTION_CACHE_H
#define SWIGLU_KERNELS_ATTENTION_CACHE_H

#include "kernels/elementwise/convert.h"

/* The columns that a loop takes at a time: a quantised block, or one vector. */
INLINE size_t cache_step(const format *f) { return max_size(f->block_length, LANES); }

/* The vector that starts `column` columns after `from`, which starts a step. Each value is exact.
 */
INLINE vf load_cached(const format *f, const uint8_t *from, size_t column) {
    if (!is_quantised(f)) return load_floats(f->type, from + column * f->block_bytes);
    const uint8_t *block = from + column / PART * f->block_bytes, *codes = block + 2;
    uint16_t bits;
    memcpy(&bits, block, sizeof bits);
    const narrow_16 scales = bits + (narrow_16){0};
    const vf scale = v_load_f16(&scales);
    if (f->type == SWIGLU_Q8_0) return v_to_float(v_load_s8(codes + column % PART)) * scale;
    const vu bytes = v_load_u8(codes + column % (PART / 2));
    const vu code = column % PART < PART / 2 ? bytes & 15 : bytes >> 4;
    return v_multiply_add(v_to_float((vi)code), scale, scale * -(float)f->centre);
}

INLINE void widen_cached(const format *f, cache_block b, float *to, size_t stride,
                         prefetcher *ahead) {
    prefetcher lines = *ahead;
    ROLLED for (size_t row = 0; row < b.count; row++, to += stride) {
        const uint8_t *from = b.rows[row] + b.offset;
        size_t column = 0;
        prefetch_for(&lines, WIDENING_WORK * b.width);
        ROLLED for (; column + PART <= b.width; column += PART, from += source_bytes(f, PART)) {
            vf values[PART / LANES];
            UNROLLED for (size_t v = 0; v < PART / LANES; v++) {
                values[v] = load_cached(f, from, v * LANES);
            }
            UNROLLED for (size_t v = 0; v < PART / LANES; v++) {
                v_store(to + column + v * LANES, values[v]);
            }
        }
        if (is_quantised(f)) continue;
        ROLLED for (; column + LANES <= b.width; column += LANES, from += LANES * f->block_bytes) {
            v_store(to + column, load_cached(f, from, 0));
        }
        if (column == b.width) continue;
        uint8_t last[sizeof(vf)] = {0};
        memcpy(last, from, b.width % LANES * f->block_bytes);
        v_store(to + column, load_cached(f, last, 0));
    }
    keep_progress(ahead, &lines);
}

static inline void widen_cache(const cache_block *block, float *to, size_t stride,
                               prefetcher *ahead) {
#define WIDEN_IF_TYPE_IS(name)                                                                     \
    if (IS_KEPT(name) && block->type == SWIGLU_##name)                                             \
        widen_cached(&format_##name, *block, to, stride, ahead);
    CACHE_TYPES(WIDEN_IF_TYPE_IS)
}

#endif
