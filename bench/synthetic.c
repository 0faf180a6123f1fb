#include "synthetic.h"

#include "support.h"
#include "support/blocks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COPIES = 4096 };

/* Each row is a window on one pool of blocks, which is much faster than drawing every weight. */
enum { WINDOW_STARTS = 1 << 16 };

void fill_random(size_t n, float *values, float stddev, uint64_t seed) {
    for (size_t i = 0; i < n; i++) {
        uint64_t bits = next_random(&seed);
        int sum = 0;
        for (int part = 0; part < 4; part++) sum += (int16_t)(bits >> (16 * part));
        values[i] = (float)sum * (stddev * sqrtf(3) / 65536);
    }
}

void replicate(void *memory, size_t bytes, size_t copies) {
    for (size_t i = 1; i < copies; i++) memcpy((char *)memory + i * bytes, memory, bytes);
}

float *synthetic_tokens(size_t tokens, size_t width, uint64_t seed) {
    size_t period = DISTINCT_TOKENS * width, repeats = tokens / DISTINCT_TOKENS + 1;
    float *values = allocate_resident(repeats, period * sizeof *values);
    fill_random(period, values, 1, seed);
    replicate(values, period * sizeof *values, repeats);
    return values;
}

/* Quantisers never make -128, and some peers rely on that. */
static void avoid_lowest(uint8_t *values, size_t n) {
    for (size_t i = 0; i < n; i++) values[i] = values[i] == 0x80 ? 0 : values[i];
}

/* Box and Muller's. How well float weights compress depends on their tails, so these are exact. */
static float next_gaussian(uint64_t *random) {
    float radius = sqrtf(-2 * logf(0.5F - next_uniform(random, 0.5F)));
    return radius * cosf(next_uniform(random, (float)M_PI));
}

static float rounded_to_bf16(float value) {
    uint16_t half = 0;
    swiglu_f32_to_bf16(1, &value, &half);
    swiglu_bf16_to_f32(1, &half, &value);
    return value;
}

static uint8_t *new_pool(swiglu_type type, size_t blocks, float rms, bool bf16_values,
                         uint64_t seed) {
    size_t bytes = swiglu_describe_type(type).block_bytes;
    uint8_t *pool = allocate(blocks, bytes);
    for (uint8_t *block = pool; block < pool + blocks * bytes; block += bytes) {
        if (is_quantised(type)) {
            make_block(type, block, rms, &seed);
            if (type == SWIGLU_Q8_0 || type == SWIGLU_I8_GROUPED)
                avoid_lowest(block + bytes - 32, 32);
        } else {
            float value = rms * next_gaussian(&seed);
            put_float(type, block,
                      bf16_values || type == SWIGLU_BF16 ? rounded_to_bf16(value) : value);
        }
    }
    return pool;
}

static float *new_group_scales(size_t count, float rms, uint64_t seed) {
    float *scales = allocate_resident(count, sizeof *scales);
    fill_random(count, scales, rms / 74, seed);
    for (size_t i = 0; i < count; i++) scales[i] = fabsf(scales[i]);
    return scales;
}

swiglu_matrix synthetic_matrix(swiglu_type type, size_t rows, size_t columns, uint64_t seed) {
    return synthetic_weights(type, rows, columns, false, seed);
}

swiglu_matrix synthetic_weights(swiglu_type type, size_t rows, size_t columns, bool bf16_values,
                                uint64_t seed) {
    size_t row_bytes = 0, block_bytes = swiglu_describe_type(type).block_bytes;
    require(swiglu_row_bytes(type, columns, &row_bytes));
    float rms = 1 / sqrtf((float)columns);
    uint8_t *data = allocate_resident(rows, row_bytes);
    size_t starts = smaller(WINDOW_STARTS, 16 * rows);
    uint8_t *pool =
        new_pool(type, starts + row_bytes / block_bytes, rms, bf16_values, next_random(&seed));
    for (size_t row = 0; row < rows; row++)
        memcpy(data + row * row_bytes, pool + next_random(&seed) % starts * block_bytes, row_bytes);
    free(pool);

    swiglu_matrix matrix = {.data = data, .type = type};
    if (type == SWIGLU_I8_GROUPED) {
        matrix.group_size = SYNTHETIC_GROUP_SIZE;
        matrix.scales = new_group_scales(rows * columns / SYNTHETIC_GROUP_SIZE, rms, seed);
    }
    return matrix;
}

void free_matrix(const swiglu_matrix *matrix) {
    free((void *)matrix->data);
    free((void *)matrix->scales);
}

size_t copies_to_rotate(size_t rotate_bytes, size_t bytes) {
    return smaller(MAX_COPIES, rotate_bytes > bytes ? (rotate_bytes + bytes - 1) / bytes : 1);
}
