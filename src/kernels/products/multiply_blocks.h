/* One token times borrowed quantised rows. Each block of LANES rows is packed and used at once, so
 * the weights stream through the L1 cache a single time. */
#ifndef SWIGLU_KERNELS_PRODUCTS_MULTIPLY_BLOCKS_H
#define SWIGLU_KERNELS_PRODUCTS_MULTIPLY_BLOCKS_H

#include "kernels/products/int8_dots.h"

/* Bytes of each row in flight: with LANES rows, enough to keep memory busy. */
enum { ROW_LEAD = 768 };

typedef struct row_walk {
    const uint8_t *rows;
    uintptr_t next_rows;
    size_t stride, row_bytes;
    size_t fetched;
} row_walk;

INLINE void prefetch_rows(row_walk *walk, size_t up_to) {
    for (; walk->fetched < up_to; walk->fetched += CACHE_LINE) {
        /* One line more than a row has, as it need not start at one. */
        const size_t wrap = walk->row_bytes + CACHE_LINE - 1 - (walk->row_bytes - 1) % CACHE_LINE;
        const uintptr_t line = walk->fetched <= wrap
                                   ? (uintptr_t)walk->rows + walk->fetched
                                   : walk->next_rows + (walk->fetched - wrap - CACHE_LINE);
        UNROLLED for (size_t row = 0; row < LANES; row++) {
            prefetch_address(line + row * walk->stride);
        }
    }
}

/* Four chains, one for each byte of a quad. */
INLINE void add_floats(swiglu_type type, packed_rows rows, const float *x, vf sums[4]) {
    const block_scales scales = scales_of(type, rows);
    UNROLLED for (unsigned quad = 0; quad < QUADS; quad++) {
        const vu codes = codes_of(type, rows, quad);
        UNROLLED for (unsigned byte = 0; byte < 4; byte++) {
            sums[byte] = v_accumulate(weight_of(type, &scales, codes, quad, byte),
                                      v_splat(x[4 * quad + byte]), sums[byte]);
        }
    }
}

INLINE vf walk_rows(swiglu_type type, bool int8, const row_product *p, size_t row) {
    const format f = format_of(type);
    const unsigned parts = (unsigned)(f.block_length / BLOCK);
    strip_source source = p->weights;
    source.data += row * source.stride;
    if (type == SWIGLU_I8_GROUPED) source.scales += row * source.scales_stride;
    row_walk walk = {source.data,
                     row + LANES < p->rows ? (uintptr_t)source.data + LANES * source.stride
                                           : p->next,
                     source.stride, source_bytes(&f, source.depth), ROW_LEAD};
    vf sums[4] = {0};
    float total[LANES] = {0};
    for (size_t column = 0, done = 0; column < source.depth; column += f.block_length) {
        _Alignas(CACHE_LINE) uint8_t block[STRIP * SLICE];
        const size_t lead = done + ROW_LEAD + CACHE_LINE;
        pack_block(type, (packing){source.data + done, source.stride, block, 0}, &source, column);
        done += f.block_bytes;
        if (int8) {
            UNROLLED for (unsigned part = 0; part < parts; part++) {
                prefetch_rows(&walk, lead + (part + 1) * f.block_bytes / parts);
                const dot_tile tile = {type, 1, 1};
                decoded_block w[DOT_VECTORS];
                decode_part(tile, &(packed_rows){block, 0, 0}, part, w);
                add_block(tile, w, (const int8_block *)p->input + column / BLOCK + part, total);
            }
            continue;
        }
        ROLLED for (unsigned part = 0; part < parts; part++) {
            prefetch_rows(&walk, lead + (part + 1) * f.block_bytes / parts);
            add_floats(type, (packed_rows){block, 0, part},
                       (const float *)p->input + column + (size_t)part * BLOCK, sums);
        }
    }
    return int8 ? v_load(total) : (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void multiply_blocks(swiglu_type type, bool int8, row_product p) {
    ROLLED for (size_t row = 0; row < p.rows; row += LANES) {
        v_store(p.sums + row, walk_rows(type, int8, &p, row));
    }
}

static void multiply_int8_rows(const row_product *product) {
    switch (product->weights.type) {
        QUANTISED_CASES(multiply_blocks, true, *product);
    default: break;
    }
}

#endif
