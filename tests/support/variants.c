#include "variants.h"

#include <string.h>

#include "pool.h"

/* The clamps here are low enough for random inputs to reach them. */
const swiglu_activation activations[ACTIVATIONS] = {
    {.function = SWIGLU_SWISH},
    {.function = SWIGLU_SIGMOID},
    {.function = SWIGLU_GELU},
    {.function = SWIGLU_GELU_TANH},
    {.function = SWIGLU_RELU},
    {.beta = 1.702f},
    {.function = SWIGLU_RELU_SQUARED},
    {.beta = 1.702f, .gate_max = 0.75f, .up_limit = 0.5f, .up_offset = 1},
    {.gate_max = 1},
    {.function = SWIGLU_GELU, .up_limit = 1},
    {.beta = -0.5f, .up_offset = -0.25f},
    {.function_max = 0.5f, .up_limit = 0.75f},
    {.function = SWIGLU_RELU_SQUARED, .function_max = 0.6f},
};

const swiglu_activation gpt_oss = {.beta = 1.702f, .gate_max = 7, .up_limit = 7, .up_offset = 1};

swiglu_type types[KNOWN_TYPES];
size_t FLOAT_TYPES, TYPES;

__attribute__((constructor)) static void list_supported_types(void) {
    for (size_t i = 0; i < KNOWN_TYPES; i++) {
        if (!is_supported(known_type(i))) continue;
        types[TYPES++] = known_type(i);
        FLOAT_TYPES += !is_quantised(known_type(i));
    }
}

const swiglu_gemm gemms[2] = {SWIGLU_GEMM_BUILTIN, SWIGLU_GEMM_BLAS};

bool is_supported(swiglu_type type) { return swiglu_describe_type(type).supported; }

const char *type_name(swiglu_type type) { return swiglu_describe_type(type).name; }

void fill_thread_fields(threading how, int *threads, swiglu_parallel_for *parallel_for,
                        void **pool) {
    static const int counts[THREADINGS] = {1, 0, 3, 4, 37};
    static const swiglu_parallel_for runners[THREADINGS] = {
        [POOL_OF_FOUR] = pool_for, [MANY_TASKS_IN_TURN] = backwards_for};
    *threads = counts[how];
    *parallel_for = runners[how];
    *pool = how == POOL_OF_FOUR ? shared_pool() : NULL;
}

bool isa_has_amx(void) { return strcmp(swiglu_isa(), "avx512-amx") == 0; }
bool isa_multiplies_bf16(void) { return isa_has_amx() || strcmp(swiglu_isa(), "avx512-bf16") == 0; }
