/* Sums over a batch's tokens, whose error does not grow with their number. */
#ifndef SWIGLU_BASE_COLUMN_SUMS_H
#define SWIGLU_BASE_COLUMN_SUMS_H

#include "base/shares.h"

typedef struct sum_block {
    size_t first_row, rows;
    size_t first_column, columns;
} sum_block;

typedef struct column_sums {
    size_t rows, columns;
    /* Adds each row of the block to sums[0 .. block.columns). */
    void (*add_block)(const void *arg, sum_block block, float *sums);
    const void *arg;
    float *totals;
    /* Optional, and zero at first: what rounding took from each total, for the next call to put
     * back. Without it, each call rounds the totals once. */
    float *carries;
} column_sums;

/* Adds to the totals. The bits do not depend on the team. */
void swiglu_add_column_sums(const team *workers, const column_sums *job);

#endif
