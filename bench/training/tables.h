/* Between the benchmark's arrays and the tables of the tests' reference. */
#ifndef BENCH_TABLES_H
#define BENCH_TABLES_H

#include "support/reference.h"
#include "synthetic.h"

/* How often a batch repeats one of the distinct tokens. */
static inline size_t occurrences(size_t distinct, size_t tokens) {
    return (tokens + DISTINCT_TOKENS - 1 - distinct) / DISTINCT_TOKENS;
}

/* The distinct rows, each times its occurrences. As dy, they give the whole batch's gradients. */
static inline table weighed_tokens(const float *rows, size_t tokens, size_t width) {
    table weighed = table_of(rows, DISTINCT_TOKENS, width, 0);
    for (size_t i = 0; i < DISTINCT_TOKENS * width; i++)
        weighed.at[i].value *= (double)occurrences(i / width, tokens);
    return weighed;
}

static inline void add_table(table from, double *to, size_t stride) {
    for (size_t row = 0; row < from.rows; row++)
        for (size_t i = 0; i < from.columns; i++)
            to[row * stride + i] += from.at[row * from.columns + i].value;
}

#endif
