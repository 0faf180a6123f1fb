/* What the back end's test programs share. */
#ifndef SWIGLU_TESTS_GGML_COMMON_H
#define SWIGLU_TESTS_GGML_COMMON_H

#include <ggml-backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    exit(1);
}

#define PROCEDURE(type, device, name)                                                              \
    (__extension__(type)                                                                           \
         ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name))

static inline ggml_backend_dev_t cpu_device(void) {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

/* A back end logs what the module ran for it, when it is freed. */
typedef struct report {
    int products, groups, ffns, experts, heads, attentions, rounds;
} report;
extern _Thread_local report last_report;

/* A ggml_log_callback that fills it, and prints errors. */
void read_log(enum ggml_log_level level, const char *text, void *unused);

/* Loads ggml's back ends, and the module in whichever way the environment says. */
void load_backends(void);

struct ggml_context *new_context(void);
ggml_backend_t start_cpu(int threads);

/* Frees the back end, and gives what the module ran for it. */
report stop_cpu(ggml_backend_t backend);

/* A loader's question: whether the CPU would multiply by the weight in such a buffer. A weight of
 * several matrices is experts, of which a token uses `used`. */
bool cpu_accepts(ggml_backend_buffer_type_t type, const struct ggml_tensor *weight, int used);

double relative_error(const float *values, const float *truth, int count);

/* Random weights of the type, to be freed; if the tensor is f32, then their decoded values. Their
 * variance keeps a product's outputs about as large as its inputs. */
void *random_weights(const struct ggml_tensor *stored, enum ggml_type type, uint32_t seed);

#endif
