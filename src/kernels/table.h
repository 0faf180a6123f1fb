/* The kernel table: all that the rest of the library knows of an instruction set.
 * Kernels run in the caller's floating-point mode, on the calling thread, and check nothing. */
#ifndef SWIGLU_KERNELS_TABLE_H
#define SWIGLU_KERNELS_TABLE_H

#include "formats/types.h"
#include "kernels/activation.h"

enum {
    /* A product works on a panel of this many rows. Its four strips are four streams from memory,
     * which read half as fast again as one. */
    STRIPS = 4,
    PANEL = STRIPS * STRIP,
    /* ... and on a slice of this many columns at a time. With f32 inputs, each output is one FMA
     * chain per slice, and the slices are added in order. Changing this changes the bits. */
    SLICE = 256
};

/* Rows of floats. A stride of 0 repeats one row: a bias if it is read, column sums if written. */
typedef struct row_copy {
    size_t rows, width;
    const float *from;
    size_t from_stride;
    float *to;
    size_t to_stride;
} row_copy;

/* One token's BLOCK inputs, rounded to 8 bits for one coding of weights. */
typedef struct int8_block {
    int8_t values[BLOCK];
    float scale;
    union {
        int32_t centring[2]; /* -centre * sum(values); with HALF_SCALES, of each half */
        float sum;           /* WITH_MINIMUM: scale * sum(values) */
    };
} int8_block;

/* Weights that will be needed soon: STRIPS streams, each a series of runs of cache lines. A kernel
 * spreads `quota` lines of each over its own work, so that memory and arithmetic overlap. */
typedef struct prefetcher {
    uintptr_t address;
    size_t stream_stride;
    size_t left_in_run, run_lines, gap;
    size_t quota;
} prefetcher;

/* STRIP rows in the caller's layout, from the first column of a slice. */
typedef struct strip_source {
    swiglu_type type;
    const uint8_t *data;
    size_t stride;
    size_t depth;    /* columns: a multiple of BLOCK and of the block length */
    bool transposed; /* f32 only: `stride` is from column to column, and any depth will do */
    const float *scales;
    size_t scales_stride, group_size;
} strip_source;

/* sums[token][row] (+)= weights[row] . input[token], for one slice of one packed panel. */
typedef struct slice_product {
    swiglu_type type;
    const uint8_t *weights;
    size_t strip_stride, strips;
    size_t depth; /* even */
    const void
        *input; /* f32 or bf16 [tokens][SLICE], or int8_block [depth / BLOCK][block_stride] */
    size_t tokens, block_stride;
    float *sums;        /* all PANEL columns may be written, however few the strips */
    size_t sums_stride; /* PANEL, with int8 inputs */
    bool add;
} slice_product;

enum { FEW_TOKENS = 4 };

/* The same for a whole panel in the caller's layout, over any depth. The bits differ from a
 * slice_product's. Floats take up to FEW_TOKENS; quantised types take one, and never add. */
typedef struct row_product {
    strip_source weights; /* of the first strip */
    size_t rows;          /* PANEL, or half of it */
    uintptr_t next;       /* the first row of the panel after, to prefetch */
    const void *input;    /* as for a slice_product, slice after slice */
    size_t tokens, block_stride;
    float *sums;
    size_t sums_stride;
    bool add;
} row_product;

typedef void multiply_fn(const slice_product *product, prefetcher *ahead);

/* The products for one kind of input. */
typedef struct product_kernels {
    multiply_fn *multiply;
    void (*multiply_rows)(const row_product *product);
} product_kernels;

typedef struct kernels {
    void (*gate)(const activation *act, const gate_span *span);
    void (*gate_backward)(const activation *act, const gate_span *span);
    void (*count_magnitudes)(size_t n, const float *values, float threshold, tally *totals);

    /* to = scale * from, or to += scale * from. */
    void (*scale_rows)(const row_copy *rows, float scale, bool add);
    /* to[column][row] = from[row][column] */
    void (*transpose)(const row_copy *rows);
    /* The sum of a * b * c, in an order that every instruction set shares. c is optional. */
    float (*dot)(size_t n, const float *a, const float *b, const float *c);
    /* to (+)= scale * a * b + shift * c. c is optional. */
    void (*scale_product)(size_t n, const float *const abc[3], float scale, float shift, float *to,
                          bool add);
    void (*to_half)(swiglu_type type, size_t n, const float *from, uint16_t *to);
    void (*from_half)(swiglu_type type, size_t n, const void *from, float *to);

    /* Rounds to bf16. If `narrow`, each row of `to` holds 16-bit values. */
    void (*round_rows)(const row_copy *rows, bool narrow);
    /* Rounds rows of whole blocks into to[block * block_stride + row]. Ignores rows->to. */
    void (*quantise)(const format *weights, const row_copy *rows, int8_block *to,
                     size_t block_stride);
    void (*pack)(const strip_source *source, uint8_t *strip, prefetcher *ahead);
    /* From a packed strip to a packed f32 strip. */
    void (*decode)(swiglu_type type, const uint8_t *strip, size_t depth, float *to,
                   prefetcher *ahead);
    /* A quantised type takes one token only: decode it for more. */
    product_kernels f32;
    /* Up to this many, `multiply` goes over float weights once, all strips side by side. */
    size_t single_pass_tokens;
    /* From this many on, it pays to decode 16-bit weights once rather than in every tile. */
    size_t widen_from_tokens;
} kernels;

#endif
