/* The keys and columns that the timing tables share. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include "ceilings.h"
#include "report.h"

/* What a call cannot avoid. */
struct work {
    double bytes, operations;
    enum arithmetic arithmetic;
};

/* A row that says what ran. */
json_object *new_row(const char *contender, const swiglu_config *config, size_t tokens,
                     int threads);

void add_timing(json_object *row, const struct racer *timed);

/* The first's time over the second's, marked if either was noisy. */
void add_ratio(json_object *row, const char *key, const struct racer *over,
               const struct racer *under);

/* The rates, and their shares of the ceilings. */
void add_rates(json_object *row, const struct racer *timed, size_t tokens, struct work work,
               struct ceilings ceilings);

/* The sizes of the batch's saved projections and workspace, and their sum. */
void add_memory(json_object *row, const swiglu_batch *batch);

/* Warns and returns false unless the error is within the tolerance. */
bool check_error(const char *contender, double error, double tolerance);

/* Of f32 arithmetic. A sum of n products is off by about sqrt(n) 2^-24, which is 6e-5 for the
 * longest rows that we take. */
#define F32_TOLERANCE 1e-4

/* Of a training step that rounds to 8 bits or to bf16. */
#define ROUNDED_TOLERANCE 6e-2

/* clang-format off */
#define CONTENDER_COLUMN(width) {"contender", "contender", AS_TEXT, width}
#define TOKENS_COLUMN {"tokens", "tokens", AS_COUNT, 0}
#define TIMING_COLUMNS {"median_ms", "ms", AS_NUMBER, 7}, {"spread", "spread", AS_PERCENT, 0}
#define RATE_COLUMNS                                                                               \
    {"tokens_per_second", "layer tok/s", AS_NUMBER, 0}, {"gflops", "GFLOP/s", AS_NUMBER, 0},          \
    {"gb_per_second", "GB/s", AS_NUMBER, 6}, {"share_of_limit", "of limit", AS_PERCENT, 0}
#define ERROR_COLUMN {"error", "error", AS_ERROR, 7}
#define PASS_COLUMN {"pass", "pass", AS_TEXT, 16}
#define MEMORY_COLUMN {"activation_bytes", "act. MB", AS_MEGABYTES, 0}
/* clang-format on */

#endif
