/* How a matrix lies in memory. A layout finds a slice's weights, and says what to prefetch while
 * they are multiplied; the panel product knows no more of it than this. */
#ifndef SWIGLU_GEMM_LAYOUT_H
#define SWIGLU_GEMM_LAYOUT_H

#include "gemm/panel.h"

/* A thread's way along one panel, a slice at a time. */
typedef struct panel_walk {
    const panel_product *product;
    size_t work_per_weight; /* of the kernels that follow, as kernels/prefetch.h counts it */
    panel_scratch *scratch;
    prefetcher ahead;
    size_t window_end; /* the offset at which the layout aims the prefetcher anew */
} panel_walk;

typedef struct layout {
    /* Gives the slice its `data` and `stride`, for the columns from `offset` into the panel. */
    void (*read_slice)(panel_walk *walk, size_t offset, packed_slice *slice);
    /* Optional. Multiplies the panel's first rows in some faster way, and says how many. */
    size_t (*shortcut)(const panel_product *product, panel_scratch *scratch);
    /* For a layout of whole strips: what the first `depth` columns of one take. */
    size_t (*strip_bytes)(size_t depth);
    size_t work_per_weight; /* of read_slice itself */
} layout;

/* The caller's rows or columns, our packed strips, and those in 12 bits a weight. */
extern const layout swiglu_borrowed_layout, swiglu_packed_layout, swiglu_compressed_layout;

static inline const layout *layout_of(const operand *matrix) {
    if (matrix->compressed) return &swiglu_compressed_layout;
    return matrix->packed ? &swiglu_packed_layout : &swiglu_borrowed_layout;
}

static inline const uint8_t *borrowed_at(const operand *matrix, size_t row, size_t column) {
    const swiglu_matrix *view = &matrix->view;
    return (const uint8_t *)view->data +
           (view->transposed ? column : row) * view->row_stride_bytes +
           source_bytes(&matrix->format, view->transposed ? row : column);
}

strip_source swiglu_source_at(const operand *matrix, size_t row, size_t column, size_t depth);

/* Packs the borrowed strip that starts at `row`, for up to SLICE columns from `column`. */
void swiglu_pack_slice(const operand *matrix, size_t row, size_t column, size_t depth, uint8_t *to,
                       prefetcher *ahead);

/* As swiglu_pack_operand, if the values allow it. If not, gives 0 and leaves the matrix alone. */
size_t swiglu_compress_operand(operand *matrix, uint8_t *to, const team *workers);

/* About a huge page, so that threads fault on different ones as they pack. */
static inline size_t strips_per_claim(size_t strips, size_t stride, const team *workers) {
    return min_size((2 << 20) / stride, pieces(strips, workers->size));
}

static inline void point_at_strips(operand *matrix, const uint8_t *strips, size_t stride) {
    matrix->view = (swiglu_matrix){.data = strips,
                                   .type = matrix->view.type,
                                   .row_stride_bytes = stride,
                                   .bias = matrix->view.bias,
                                   .bias_stride = matrix->view.bias_stride,
                                   .scale = matrix->view.scale};
    matrix->packed = true;
}

static inline const uint8_t *packed_strip(const panel *p, size_t strip) {
    const swiglu_matrix *view = &p->matrix->view;
    return (const uint8_t *)view->data + (p->row / STRIP + strip) * view->row_stride_bytes;
}

/* Prefetches along the first `strips` strips of a packed panel, and on into the next panel. */
prefetcher swiglu_follow_strips(const panel_walk *walk, size_t strips);

/* The kernels that multiply a matrix by float inputs. */
static inline const type_kernels *float_kernels_for(const operand *matrix) {
    return matrix->input == BF16_INPUT ? swiglu_active_isa()->bf16 : kernels_for(&matrix->format);
}

#endif
