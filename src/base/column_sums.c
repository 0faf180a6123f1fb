#include "base/column_sums.h"

#include <math.h>

#include "base/numbers.h"

/* The vector kernels add this many rows in f32, which loses little, and doubles take it from there.
 */
enum { SUM_BLOCK_ROWS = 16, SUM_BLOCK_COLUMNS = 256 };

static void sum_some_columns(const column_sums *job, size_t first, size_t columns) {
    float *totals = job->totals + first;
    float *carries = job->carries ? job->carries + first : NULL;
    double sums[SUM_BLOCK_COLUMNS];
    for (size_t i = 0; i < columns; i++) sums[i] = (double)totals[i] + (carries ? carries[i] : 0);
    for (size_t row = 0; row < job->rows; row += SUM_BLOCK_ROWS) {
        _Alignas(CACHE_LINE) float partial[SUM_BLOCK_COLUMNS];
        memset(partial, 0, columns * sizeof(float));
        const size_t rows = min_size(SUM_BLOCK_ROWS, job->rows - row);
        job->add_block(job->arg, (sum_block){row, rows, first, columns}, partial);
        for (size_t i = 0; i < columns; i++) sums[i] += partial[i];
    }
    for (size_t i = 0; i < columns; i++) totals[i] = (float)sums[i];
    for (size_t i = 0; carries && i < columns; i++)
        carries[i] = isfinite(totals[i]) ? (float)(sums[i] - totals[i]) : 0;
}

static void sum_range_of_columns(void *arg, size_t begin, size_t end) {
    for (; begin < end; begin += SUM_BLOCK_COLUMNS)
        sum_some_columns(arg, begin, min_size(SUM_BLOCK_COLUMNS, end - begin));
}

void swiglu_add_column_sums(const team *workers, const column_sums *job) {
    if (job->rows == 0) return;
    const size_t grain = round_up(pieces(VALUES_PER_CLAIM, job->rows), SUM_BLOCK_COLUMNS);
    swiglu_run_ranges(workers, job->columns, grain, sum_range_of_columns, (void *)job);
}
