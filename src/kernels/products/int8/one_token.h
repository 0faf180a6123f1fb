/* INT8_ONE_TOKEN. Decoding is much of the work, so this is built for each type, and the codes go
 * from memory to the dot instruction without being stored. Each strip is read once, in order, over
 * any depth. Several strips are read side by side, a slice of each in turn. */
#ifndef SWIGLU_KERNELS_PRODUCTS_INT8_ONE_TOKEN_H
#define SWIGLU_KERNELS_PRODUCTS_INT8_ONE_TOKEN_H

#include "kernels/products/int8/part.h"

/* The vectors of rows whose sums are in registers: a whole strip, unless it has four. */
enum { TOKEN_VECTORS = STRIP_VECTORS <= 2 ? STRIP_VECTORS : 1 };

/* How many parts are written out in the loop. Where memory is the limit, a whole block, whose loads
 * all have fixed offsets, streams a fifth faster on Zen 4. That is much code, so it is kept to the
 * two instruction sets that AMD's CPUs choose. */
INLINE size_t unrolled_parts(const format *f) {
    const bool amd_runs_this_set = LANES == (DOT_IN_16_BITS ? 8 : 16);
    const bool waits_for_memory = f->packed_bytes * 8 / SLICE >= 4 && !form_of(f).is_wide;
    const bool whole = f->block_length < SLICE || (waits_for_memory && amd_runs_this_set);
    return whole ? f->block_length / PART : f->period;
}

/* Only the first vector's loads bring lines from memory, so only they are streamed. */
INLINE void add_token_part(const format *f, decoder *decode, packed_part at, const uint8_t *x,
                           vf sums[TOKEN_VECTORS]) {
    const bool has_room = !form_of(f).is_wide && !has_codebook(f);
    const dot_tile tile = register_tile(f, 1, has_room ? TOKEN_VECTORS : 1);
    at.is_streamed = !has_codebook(f);
    UNROLLED for (size_t first = 0; first < TOKEN_VECTORS; first += tile.vectors) {
        /* Otherwise inputs, and with few registers codes too, are kept for later use, and spilled.
         */
        __asm__ volatile("" : "+r"(x));
        if (LANES < 16) __asm__ volatile("" : "+r"(at.block));
        decoded_part w[TOKEN_VECTORS];
        UNROLLED for (size_t v = 0; v < tile.vectors; v++) {
            decode_for(tile, f, decode, at, &w[v]);
            at.lane += LANES;
            at.is_streamed = false;
        }
        add_part(tile, (dot_operands){.weights = w, .inputs = x}, sums + first, 0);
        UNROLLED for (size_t v = first; v < first + tile.vectors; v++) {
            sums[v] = (vf)in_order((vi)sums[v]);
        }
    }
}

/* What one strip's slice prefetches. Its parts take the four strips in turn, so that those streams
 * move evenly. For a lone strip, the same sums give one stream. A ragged panel of two or three
 * strips is only partly prefetched. */
typedef struct slice_prefetches {
    uintptr_t address;    /* 0 for none */
    size_t across, along; /* from one part to the next, and from four to the next four */
    cache_level level;
} slice_prefetches;

INLINE void add_slice(const format *f, decoder *decode, packed_part at, size_t parts,
                      const uint8_t *x, slice_prefetches ahead, vf *to) {
    const bool is_one_block = f->block_length == SLICE;
    at.block = touch_in_order(at.block, head_bytes(f)); /* the parts need those out of order */
    vf sums[TOKEN_VECTORS];
    UNROLLED for (size_t v = 0; v < TOKEN_VECTORS; v++) { sums[v] = to[v]; }
    if (is_one_block) parts = SLICE / PART;
    const size_t unrolled = unrolled_parts(f);
    ROLLED for (size_t first = 0; first < parts; first += unrolled) {
        UNROLLED for (unsigned i = 0; i < unrolled; i++, x += input_size(form_of(f))) {
            const size_t part = first + i;
            if (ahead.address)
                prefetch_bytes(ahead.address + part % STRIPS * ahead.across +
                                   part / STRIPS * ahead.along,
                               strip_bytes(f, SLICE) / (SLICE / PART), ahead.level);
            at.part = is_one_block ? part : i;
            at.phase = i % f->period;
            add_token_part(f, decode, at, x, sums);
        }
        if (!is_one_block) at.block += STRIP * f->packed_bytes;
    }
    UNROLLED for (size_t v = 0; v < TOKEN_VECTORS; v++) { to[v] = sums[v]; }
}

/* Packed strips come with a lead of their own, and borrowed ones with `ahead`. */
INLINE void multiply_one_token(const format *f, decoder *decode, slice_product p,
                               prefetcher *ahead) {
    const size_t slice_bytes = strip_bytes(f, SLICE), part_bytes = slice_bytes / (SLICE / PART);
    const size_t strips = p.weights.strips, stride = p.weights.stride;
    const size_t end = strip_bytes(f, p.weights.depth);
    const uint8_t *x = p.input;
    slice_prefetches lines = {.across = strips > 1 ? stride : part_bytes,
                              .along = strips > 1 ? part_bytes : STRIPS * part_bytes,
                              .level = p.level};
    ROLLED for (size_t done = 0; done < end; done += slice_bytes, x += p.input_step) {
        const uint8_t *slice = p.weights.data + done;
        const size_t parts = min_size(end - done, slice_bytes) / part_bytes;
        /* Past a strip's end, the lead goes on in the strip that will take its place. */
        const size_t lead = p.lead + (done + p.lead < end ? 0 : (strips - 1) * stride + p.jump);
        ROLLED for (size_t row = 0; row < strips * STRIP; row += (size_t)TOKEN_VECTORS * LANES) {
            const size_t strip = row / STRIP, lane = STRIP_VECTORS <= 2 ? 0 : row % STRIP;
            prefetch_for(ahead, parts * PART * TOKEN_VECTORS * LANES * (1 + DECODING_WORK));
            if (p.lead) lines.address = (uintptr_t)slice + lead + strip * slice_bytes / STRIPS;
            add_slice(f, decode, (packed_part){.block = slice + strip * stride, .lane = lane},
                      parts, x, lines, (vf *)(p.sums + row));
        }
    }
}

#endif
