#include "common.h"

#include <math.h>

_Thread_local report last_report;

void read_log(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
    if (strncmp(text, "swiglu: ran ", 12) != 0) return;
    int *const fields[] = {&last_report.products, &last_report.groups, &last_report.ffns,
                           &last_report.mixtures, &last_report.rounds};
    char *rest = (char *)text;
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        *fields[i] = (int)strtol(rest + strcspn(rest, "0123456789"), &rest, 10);
}

void load_backends(void) {
    ggml_log_set(read_log, NULL);
    ggml_backend_load_all();
    CHECK(ggml_backend_reg_count() > 0 && cpu_device());
}

double relative_error(const float *values, const float *truth, int count) {
    double error = 0, size = 0;
    for (int i = 0; i < count; i++) {
        error += pow((double)values[i] - truth[i], 2);
        size += pow(truth[i], 2);
    }
    return sqrt(error / size);
}

/* Rows repeat after a prime number of them, as quantising is slow in an unoptimised ggml. */
void *random_weights(const struct ggml_tensor *stored, enum ggml_type type, uint32_t seed) {
    enum { DISTINCT_ROWS = 37, WIDEST = 4096 };
    const int64_t columns = stored->ne[0];
    const size_t row_bytes = ggml_row_size(stored->type, columns);
    char *data = malloc(ggml_nbytes(stored));
    CHECK(data && columns <= WIDEST);
    for (int64_t row = 0; row < ggml_nrows(stored); row++) {
        char *to = data + row * row_bytes;
        float values[WIDEST], blocks[WIDEST];
        if (row >= DISTINCT_ROWS) {
            memcpy(to, to - DISTINCT_ROWS * row_bytes, row_bytes);
            continue;
        }
        for (int64_t i = 0; i < columns; i++) {
            seed = seed * 1664525 + 1013904223;
            values[i] = ((float)(seed >> 8) / (1 << 23) - 1) * sqrtf(3.0f / (float)columns);
        }
        ggml_quantize_chunk(type, values, blocks, 0, 1, columns, NULL);
        if (type == stored->type)
            memcpy(to, blocks, row_bytes);
        else
            ggml_get_type_traits(type)->to_float(blocks, (float *)to, columns);
    }
    return data;
}
