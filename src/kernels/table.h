/* The kernel tables: all that the rest of the library knows of an instruction set.
 * Kernels run in the caller's floating-point mode, on the calling thread, and check nothing. */
#ifndef SWIGLU_KERNELS_TABLE_H
#define SWIGLU_KERNELS_TABLE_H

#include "formats/types.h"
#include "kernels/activation.h"
#include "kernels/prefetch.h"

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

/* STRIP rows in the caller's layout, from the first column of a slice. */
typedef struct strip_source {
    const uint8_t *data;
    size_t stride;
    size_t depth; /* columns: a multiple of PART and of the block length */
    /* Grouped int8: the first column's scale, and how many columns from there on share it. */
    const float *scales;
    size_t scales_stride, group_size, left_in_group;
} strip_source;

/* Decodes a strip's first `parts` parts, and takes `less` from each code. A part becomes one of the
 * instruction set's own decoded_part for each vector of rows, and the next part's lie `step` on. */
typedef void decode_fn(const uint8_t *strip, size_t parts, uint8_t less, void *to, size_t step,
                       prefetcher *ahead);

/* One slice of one panel, as packed strips. */
typedef struct packed_slice {
    const format *format;
    decode_fn *decode;
    const uint8_t *data;
    size_t stride, strips;
    size_t depth; /* even */
} packed_slice;

/* sums[token][row] (+)= weights[row] . input[token] */
typedef struct slice_product {
    packed_slice weights;
    const void *input; /* [tokens][SLICE], as f32, bf16 or parts of int8 */
    size_t tokens;
    float *sums;
    size_t sums_stride; /* with int8 inputs PANEL, and the sums are aligned to a cache line */
    bool add;           /* int8 kernels always add */
    void *scratch;      /* as for a slice of f32, and aligned to a cache line */
} slice_product;

enum { FEW_TOKENS = 4 };

/* The same for up to FEW_TOKENS and whole strips of floats in the caller's layout, over any depth.
 * The bits differ from a slice_product's. */
typedef struct row_product {
    const uint8_t *weights;
    size_t stride, rows, depth;
    const void *input; /* as for a slice_product, slice after slice, with zeros up to INPUT_UNIT */
    size_t tokens, input_tokens;
    float *sums;
    size_t sums_stride;
    bool add;
} row_product;

/* The most columns that a row_product takes in one step. */
enum { INPUT_UNIT = 32 };

/* The 16 bits of a weight that its strip's table cannot give, and where in the bf16 strip. */
typedef struct patch {
    uint16_t offset, value;
} patch;

enum { GROUP_COLUMNS = 8, GROUP_BYTES = STRIP * GROUP_COLUMNS * 3 / 2, OWN_PATCHES = 8 };

/* One slice of a bf16 strip in 12 bits a weight, in whole groups of columns. The head is one cache
 * line. */
typedef struct compressed_strip {
    uint8_t high_bytes[16];
    const patch *patches; /* its own, if they are enough */
    uint32_t patch_count;
    uint32_t patched_groups; /* a bit for each */
    patch own_patches[OWN_PATCHES];
    _Alignas(CACHE_LINE) uint8_t weights[];
} compressed_strip;

typedef void pack_fn(const strip_source *source, uint8_t *strip, prefetcher *ahead);
typedef void multiply_fn(const slice_product *product, prefetcher *ahead);

typedef struct type_kernels {
    pack_fn *pack;
    decode_fn *decode; /* for quantised types */
    /* From one of the slice's strips to a strip of f32. */
    void (*widen)(const packed_slice *slice, size_t strip, float *to, prefetcher *ahead);
    /* From this many tokens on, it pays to widen the weights once rather than in every tile.
     * `multiply` need not take so many. */
    size_t widen_from_tokens;
    multiply_fn *multiply;
    void (*multiply_rows)(const row_product *product); /* for float types */
    /* For bf16: a whole panel whose strips are compressed, with their patched groups expanded in
     * the scratch memory. From so many tokens on, it pays to expand all the groups there. */
    multiply_fn *multiply_compressed;
    size_t expand_from_tokens;
} type_kernels;

/* Products with int8 inputs, whose form depends on the weights and on the dot instruction. */
typedef struct int8_kernels {
    size_t (*part_bytes)(const format *weights); /* of one token's PART inputs */
    bool (*share_inputs)(const format *a, const format *b);
    /* Rounds rows of whole parts into to[row][SLICE / PART]. Ignores rows->to. */
    void (*round)(const format *weights, const row_copy *rows, void *to);
    multiply_fn *multiply[TYPE_COUNT];
    /* sums[row] = a strip of the caller's rows . the only token. For types with short blocks. */
    void (*in_place[TYPE_COUNT])(const strip_source *source, const void *input, float *sums,
                                 prefetcher *ahead);
} int8_kernels;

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
    /* To f16 or bf16, and from those or F8_E4M3. */
    void (*to_half)(swiglu_type type, size_t n, const float *from, uint16_t *to);
    void (*to_f32)(swiglu_type type, size_t n, const void *from, float *to);
    /* Rounds to bf16. If `narrow`, each row of `to` holds 16-bit values. */
    void (*round_rows)(const row_copy *rows, bool narrow);

    /* For f32 whose `stride` is from column to column. Any depth will do. */
    pack_fn *pack_transposed;
    /* As in kernels/compression.h, or null where nothing is compressed. */
    bool (*narrow)(const format *f, uint8_t *strip, size_t depth);
    void (*compress)(const uint8_t *strip, size_t groups, compressed_strip *to);
    void (*expand)(const compressed_strip *from, size_t first_group, size_t end, uint8_t *strip,
                   prefetcher *ahead);
    /* Up to this many tokens, a product goes over float weights once, all strips side by side. */
    size_t single_pass_tokens;
    type_kernels types[TYPE_COUNT];
} kernels;

#endif
