/* The kernel tables: all that the rest of the library knows of an instruction set.
 * Kernels run in the caller's floating-point mode, on the calling thread, and check nothing. */
#ifndef SWIGLU_KERNELS_TABLE_H
#define SWIGLU_KERNELS_TABLE_H

#include "formats/types.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/prefetch.h"

enum {
    /* A product works on a panel of this many rows. Its four strips can be four streams from
     * memory. */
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

/* Rows in the caller's layout, from the first column of a slice. A packer takes STRIP of them. */
typedef struct strip_source {
    const uint8_t *data;
    size_t stride;
    size_t depth; /* columns. For a packer, a multiple of PART and of the block length */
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
    /* A kernel that reads the caller's rows takes these instead, over any number of slices. */
    strip_source rows;
    size_t row_count;

    const void *input; /* [tokens][SLICE], as f32, bf16 or parts of int8; [tokens][PART] for AMX */
    size_t input_step; /* the bytes from there to the next columns' */
    size_t tokens;
    size_t lead; /* for a kernel that prefetches by itself: how many bytes ahead, or 0 */
    size_t jump; /* from the end of those weights to the next ones, where that lead goes on */
    cache_level level;
    bool across_pages;
    float *sums;
    size_t sums_stride; /* with int8 inputs PANEL, and the sums are aligned to a cache line */
    bool add;           /* int8 kernels on strips always add */
    void *scratch;      /* as for a slice of f32, and aligned to a cache line */
} slice_product;

/* Of the scales with which a long packed block starts. They are what is left over from its codes,
 * which take a multiple of 32 bytes in a row (TQ1_0's take more). */
static inline size_t head_bytes(const format *f) {
    return f->block_length == SLICE && !has_codebook(f) ? STRIP * (f->packed_bytes % 32) : 0;
}

/* The inputs of the slice that holds a column. */
static inline const void *slice_inputs(const slice_product *p, size_t column) {
    return (const uint8_t *)p->input + column / SLICE * p->input_step;
}

enum {
    ROW_TOKENS = 4,          /* the most that a kernel on the caller's rows takes */
    MOST_ROW_INPUTS = 32768, /* tokens times columns, for int8: they are copied to scratch memory */
    INPUT_UNIT = 32 /* FLOAT_ROWS reads a ragged end of float inputs as far as a multiple of this */
};

/* The 16 bits of a weight that its strip's table cannot give, and where in the bf16 strip. */
typedef struct patch {
    uint16_t offset, value;
} patch;

enum { BAND_COLUMNS = 8, BAND_BYTES = STRIP * BAND_COLUMNS * 3 / 2, OWN_PATCHES = 8 };

/* One slice of a bf16 strip in 12 bits a weight, in whole bands of columns. The head is one cache
 * line. */
typedef struct compressed_strip {
    uint8_t high_bytes[16];
    const patch *patches; /* its own, if they are enough */
    uint32_t patch_count;
    uint32_t patched_bands; /* a bit for each */
    patch own_patches[OWN_PATCHES];
    _Alignas(CACHE_LINE) uint8_t weights[];
} compressed_strip;

typedef void pack_fn(const strip_source *source, uint8_t *strip, prefetcher *ahead);
typedef void multiply_fn(const slice_product *product, prefetcher *ahead);

/* The product kernels, in order of preference. Each has a file of its name in kernels/products, and
 * an entry in gemm/plan.c that says what it takes. */
typedef enum kernel_id {
    FLOAT_ROWS,
    COMPRESSED_TILES,
    FLOAT_TILES,
    DECODED_TILES,
    WIDENED_TILES,
    INT8_ROWS,
    INT8_ONE_TOKEN,
    INT8_HELD,
    INT8_MATRICES,
    INT8_TILES,
    AMX_TILES,
    KERNEL_COUNT
} kernel_id;

/* What the kernels read their inputs as. */
typedef enum kernel_family {
    BY_F32,
    BY_INT8,
    BY_BF16_PAIRS,
    BY_AMX,
    BY_TURNED_INT8, /* for the way back, on weights that turn_to_int8 made */
    KERNEL_FAMILIES
} kernel_family;

/* A family's kernels for one weight type. The others are null. */
typedef struct products {
    bool are_built; /* if not, the table below this one has them, or nobody does */
    multiply_fn *of[KERNEL_COUNT];
} products;

/* From one of the slice's strips to a strip of f32. */
typedef void widen_fn(const packed_slice *slice, size_t strip, float *to, prefetcher *ahead);

typedef struct type_kernels {
    pack_fn *pack;
    decode_fn *decode; /* for quantised types */
    widen_fn *widen;
} type_kernels;

/* The form of int8 inputs, which depends on the weights and on the dot instruction. */
typedef struct int8_inputs {
    size_t (*part_bytes)(const format *weights); /* of one token's PART inputs */
    bool (*share_inputs)(const format *a, const format *b);
    /* Rounds rows of whole parts into to[row][SLICE / PART]. Ignores rows->to. */
    void (*round)(const format *weights, const row_copy *rows, void *to);
    bool (*has_wide_codes)(const format *weights);

    /* The two sides of BY_TURNED_INT8. Gradients are rounded as by `round`, into rows->to. */
    size_t gradient_part_bytes;
    void (*round_gradients)(const row_copy *rows);
    /* Turns two strips of a quantised slice over, from `strip` on; a missing second one is zeros.
     * Each STRIP columns become one block of grouped int8, and those lie `stride` apart. */
    void (*turn_to_int8)(const packed_slice *slice, size_t strip, uint8_t *to, size_t stride,
                         void *scratch, prefetcher *ahead);
} int8_inputs;

/* From one of the slice's strips to a strip of bf16, rounded to nearest. Zeros fill its last part.
 */
typedef void widen_to_bf16_fn(const packed_slice *slice, size_t strip, uint8_t *to,
                              prefetcher *ahead);

enum {
    /* An AMX register holds a part of so many tokens' inputs, or their sums for a strip. */
    AMX_TOKENS = 16,
    /* The most columns between two stores of the sums. Two strips of so many take 32 KB of the 48
     * KB L1 cache, and stay there while the tokens go by. With more, both sides would come from L2,
     * which is too slow for that. */
    AMX_DEPTH = 2 * SLICE
};

/* The shapes of a thread's AMX registers, as the CPU stores them. */
typedef struct amx_shapes {
    _Alignas(CACHE_LINE) uint8_t palette; /* 0 if the thread does not use them */
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_shapes;

/* AMX_TILES runs between these two. Other libraries load their shapes once for each thread, and
 * crash if they are gone. */
typedef struct amx_unit {
    void (*enter)(amx_shapes *callers);
    void (*leave)(const amx_shapes *callers);
} amx_unit;

/* An instruction set's products, or those that an extension adds to the table below it. Whatever is
 * null here comes from there. */
typedef struct product_table {
    const products *by[KERNEL_FAMILIES]; /* each [TYPE_COUNT] */
    const int8_inputs *int8;
    decode_fn *const *decoders; /* [TYPE_COUNT], ahead of those in `kernels` */
    widen_to_bf16_fn *widen_to_bf16;
    const amx_unit *amx;
} product_table;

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
    void (*to_16_bits)(swiglu_type type, size_t n, const float *from, uint16_t *to);
    void (*to_f32)(swiglu_type type, size_t n, const void *from, float *to);
    /* Rounds to bf16. If `narrow`, each row of `to` holds 16-bit values. */
    void (*round_rows)(const row_copy *rows, bool narrow);

    /* For f32 whose `stride` is from column to column. Any depth will do. */
    pack_fn *pack_transposed;
    /* As in kernels/compression.h, or null where nothing is compressed. */
    bool (*narrow)(const format *f, uint8_t *strip, size_t depth);
    void (*compress)(const uint8_t *strip, size_t bands, compressed_strip *to);
    void (*expand)(const compressed_strip *from, size_t first_band, size_t end, uint8_t *strip,
                   prefetcher *ahead);
    const attention_kernels *attention;
    type_kernels types[TYPE_COUNT];
} kernels;

#endif
