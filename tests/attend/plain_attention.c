#include "plain_attention.h"

static float *head_of_row(const swiglu_matrix *cache, size_t head_stride, size_t heads,
                          size_t width, size_t row, size_t head) {
    const size_t bytes = row_bytes(cache->type, width);
    const size_t stride = stride_or(cache->row_stride_bytes, head_stride ? bytes : heads * bytes);
    const swiglu_matrix view = {.data = (const char *)cache->data + row * stride +
                                        head * stride_or(head_stride, bytes),
                                .type = cache->type};
    float *values = temporary(width * sizeof *values);
    assert_ok(swiglu_decode(&view, 1, width, values));
    return values;
}

/* What is added to a score: -INFINITY if the token does not see the row. */
static float bias_of(const swiglu_attention *a, size_t tokens, size_t token, size_t row) {
    const long long own = (long long)a->rows - (long long)tokens + (long long)token,
                    back = own - (long long)row;
    if (a->causal && (back < 0 || (a->window && back >= (long long)a->window))) return -INFINITY;
    if (a->row_indices && a->row_indices[row] < 0) return -INFINITY;
    if (!a->mask.data) return 0;
    const size_t size = row_bytes(a->mask.type, 1);
    const char *at = (const char *)a->mask.data +
                     token * stride_or(a->mask.row_stride_bytes, a->rows * size) + row * size;
    float bias;
    assert_ok(swiglu_decode(&(swiglu_matrix){.data = at, .type = a->mask.type}, 1, 1, &bias));
    return bias;
}

/* Each partial sum of a dot product is rounded, and is about as large as the terms' root sum of
 * squares, or as the result. */
static estimate score_of(const swiglu_attention *a, const float *query, const float *key,
                         float bias) {
    const double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)a->key_width);
    double score = 0, squares = 0;
    for (size_t i = 0; i < a->key_width; i++) {
        score += scale * query[i] * key[i];
        squares += square(scale * query[i] * key[i]);
    }
    const double variance =
        square(ROUNDOFF) * (double)(a->key_width + 8) / 3 * (squares + square(score));
    if (a->soft_cap != 0) score = a->soft_cap * tanh(score / a->soft_cap);
    return (estimate){.value = score + bias,
                      .variance = variance + square(ROUNDOFF * (score + bias))};
}

typedef struct seen_rows {
    const float **keys, **values; /* [rows], each decoded when it is first seen */
    const float *biases;
} seen_rows;

/* A weight's relative error is its score's, and a few roundings. It moves the result towards its
 * value. Sums run over a block of 64 rows, and then over the blocks. */
static void attend_plainly(const swiglu_attention *a, seen_rows rows, const float *query,
                           double sink, estimate *scores, estimate *y) {
    double top = sink;
    for (size_t row = 0; row < a->rows; row++) {
        scores[row] = rows.biases[row] == -INFINITY
                          ? exactly(-INFINITY)
                          : score_of(a, query, rows.keys[row], rows.biases[row]);
        top = fmax(top, scores[row].value);
    }
    if (top == -INFINITY) return;
    double total = exp(sink - top);
    for (size_t row = 0; row < a->rows; row++) total += exp(scores[row].value - top);
    const double steps = 32 + (double)a->rows / 64;
    for (size_t row = 0; row < a->rows; row++) {
        if (rows.biases[row] == -INFINITY) continue;
        const double weight = exp(scores[row].value - top) / total;
        const double off = sqrt(scores[row].variance +
                                square(ROUNDOFF) * (steps + square(top - scores[row].value)));
        for (size_t i = 0; i < a->value_width; i++) {
            y[i].value += weight * rows.values[row][i];
            y[i].variance += weight * square(off * rows.values[row][i]);
        }
    }
}

table plain_attention(swiglu_attention a, const swiglu_batch *batch) {
    a.cache_heads = stride_or(a.cache_heads, a.heads);
    a.value_width = stride_or(a.value_width, a.key_width);
    const size_t group = a.heads / a.cache_heads,
                 x_stride = stride_or(batch->x_stride, a.heads * a.key_width);
    const table y = new_table(batch->tokens, a.heads * a.value_width);
    estimate *scores = temporary(a.rows * sizeof *scores);
    float *biases = temporary(a.rows * sizeof *biases);
    const float **decoded_rows = temporary(2 * a.cache_heads * a.rows * sizeof *decoded_rows);
    for (size_t token = 0; token < batch->tokens; token++) {
        for (size_t row = 0; row < a.rows; row++)
            biases[row] = bias_of(&a, batch->tokens, token, row);
        for (size_t head = 0; head < a.heads; head++) {
            const size_t shared = head / group;
            const seen_rows rows = {.keys = decoded_rows + 2 * shared * a.rows,
                                    .values = decoded_rows + (2 * shared + 1) * a.rows,
                                    .biases = biases};
            for (size_t row = 0; row < a.rows; row++) {
                if (biases[row] == -INFINITY || rows.keys[row]) continue;
                const size_t stored = a.row_indices ? (size_t)a.row_indices[row] : row;
                rows.keys[row] = head_of_row(&a.keys, a.key_head_stride_bytes, a.cache_heads,
                                             a.key_width, stored, shared);
                rows.values[row] = head_of_row(&a.values, a.value_head_stride_bytes, a.cache_heads,
                                               a.value_width, stored, shared);
            }
            attend_plainly(&a, rows, batch->x + token * x_stride + head * a.key_width,
                           a.sinks ? a.sinks[head] : -INFINITY, scores,
                           y.at + token * y.columns + head * a.value_width);
        }
    }
    return y;
}
