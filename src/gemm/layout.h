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
} layout;

/* The caller's rows or columns, and our packed strips. */
extern const layout swiglu_borrowed_layout, swiglu_packed_layout;

static inline const layout *layout_of(const operand *matrix) {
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

/* The kernels that multiply a matrix by float inputs. */
static inline const type_kernels *float_kernels_for(const operand *matrix) {
    return matrix->input == BF16_INPUT ? swiglu_active_isa()->bf16 : kernels_for(&matrix->format);
}

#endif
