/* Turning a block of a matrix over, so that its columns lie in strips and the tiles can multiply
 * by its transpose. */
#ifndef SWIGLU_GEMM_TURNING_H
#define SWIGLU_GEMM_TURNING_H

#include "gemm/panel.h"

/* Where a block lies in the matrix: from a row that starts a panel, and within one slice. */
typedef struct weight_block {
    size_t row, rows;
    size_t column, columns;
} weight_block;

enum { TURNED_BLOCK_BYTES = sizeof(float) * SLICE * SLICE };

/* A matrix with no data yet: the whole transpose, in the type that the arithmetic's kernels read.
 * Its depth has zeros after the matrix's last row, up to a whole strip in f32 and else a part. */
operand swiglu_transpose_for(const operand *matrix, const arithmetic *a);

/* Writes the block at `to`, in that type, and gives it as a packed matrix. It prefetches the rows
 * that follow. */
operand swiglu_turn_block(const operand *matrix, weight_block b, const arithmetic *a, uint8_t *to,
                          panel_scratch *scratch);

#endif
