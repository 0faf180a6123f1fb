/* How a matrix lies in memory. A layout finds a slice's weights, and says what to prefetch while
 * they are multiplied; the panel product knows no more of it than this. */
#ifndef SWIGLU_GEMM_LAYOUT_H
#define SWIGLU_GEMM_LAYOUT_H

#include "gemm/plan.h"

/* A thread's way along one panel, a slice at a time. */
typedef struct panel_walk {
    const panel_product *product;
    product_plan plan;
    size_t work_per_weight; /* of the kernels that follow, as kernels/prefetch.h counts it */
    panel_scratch *scratch;
    prefetcher ahead;
    size_t window_end; /* the offset at which the layout aims the prefetcher anew */
    /* For a layout that makes its strips in scratch memory: how far apart they lie at least, and
     * what each leaves free before it. So a slice of bf16 can follow the one before. */
    size_t least_stride, kept_bytes;
} panel_walk;

typedef struct layout {
    /* Gives the slice its `data` and `stride`, for its `depth` columns from `offset` into the
     * panel. */
    void (*read_slice)(panel_walk *walk, size_t offset, packed_slice *slice);
    /* Prefetches only the slice that starts `offset` columns into a panel, over so much work. */
    prefetcher (*aim_at_slice)(const panel *p, size_t offset, uint64_t work);
    /* For a layout of whole strips: what the first `depth` columns of one take. */
    size_t (*strip_bytes)(const format *f, size_t depth);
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

/* Packs the borrowed strip that starts at `row`, for up to SLICE columns from `column`. A whole
 * strip of quantised weights may have any depth. */
void swiglu_pack_slice(const operand *matrix, size_t row, size_t column, size_t depth, uint8_t *to,
                       prefetcher *ahead);

/* As swiglu_pack_operand, if the values allow it. If not, gives 0 and leaves the matrix alone. */
size_t swiglu_compress_operand(operand *matrix, uint8_t *to, const team *workers);

/* Shares out a matrix's strips as a product shares out its panels, so that on a machine with
 * several memory nodes a thread first touches what it will read. */
static inline void share_out_strips(const operand *matrix, const team *workers, share_fn *fn,
                                    void *arg) {
    const work_list work = {pieces(matrix->rows, STRIP), SIZE_MAX, .piece_items = STRIPS};
    swiglu_share_out(workers, work, fn, arg);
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

/* The aim_at_slice of a layout of whole strips. */
prefetcher swiglu_aim_at_strips(const panel *p, size_t offset, uint64_t work);

#endif
