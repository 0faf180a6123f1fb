#include "common.h"

#include <math.h>

_Thread_local report last_report;

void read_log(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
    if (strncmp(text, "swiglu: ran ", 12) != 0) return;
    int *const fields[] = {&last_report.products, &last_report.groups, &last_report.ffns,
                           &last_report.experts,  &last_report.heads,  &last_report.attentions,
                           &last_report.rounds};
    char *rest = (char *)text;
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        *fields[i] = (int)strtol(rest + strcspn(rest, "0123456789"), &rest, 10);
}

void load_backends(void) {
    ggml_log_set(read_log, NULL);
    ggml_backend_load_all();
    CHECK(ggml_backend_reg_count() > 0 && cpu_device());
}

struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
}

ggml_backend_t start_cpu(int threads) {
    ggml_backend_t backend = ggml_backend_dev_init(cpu_device(), NULL);
    PROCEDURE(ggml_backend_set_n_threads_t, cpu_device(), "ggml_backend_set_n_threads")
    (backend, threads);
    return backend;
}

report stop_cpu(ggml_backend_t backend) {
    last_report = (report){0};
    ggml_backend_free(backend);
    return last_report;
}

bool cpu_accepts(ggml_backend_buffer_type_t type, const struct ggml_tensor *weight, int used) {
    struct ggml_context *c = new_context();
    struct ggml_tensor *w = ggml_set_name(ggml_dup_tensor(c, weight), weight->name);
    struct ggml_tensor *x =
        ggml_new_tensor_3d(c, GGML_TYPE_F32, w->ne[0], used ? used : 512, used ? 512 : w->ne[2]);
    w->buffer = ggml_backend_buft_alloc_buffer(type, 0);
    const bool accepts = ggml_backend_dev_supports_op(
        cpu_device(),
        used ? ggml_mul_mat_id(c, w, x, ggml_new_tensor_2d(c, GGML_TYPE_I32, used, 512))
             : ggml_mul_mat(c, w, x));
    ggml_backend_buffer_free(w->buffer);
    ggml_free(c);
    return accepts;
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
