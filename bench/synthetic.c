#include "synthetic.h"

#include "support.h"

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

static void put_f16(uint8_t *place, float value) {
    uint16_t half = 0;
    swiglu_f32_to_f16(1, &value, &half);
    memcpy(place, &half, sizeof half);
}

/* Gives each sub-block a minimum equal to its scale, so that dmin / d centres them all. */
static void match_minimums(uint8_t scales[12]) {
    for (int i = 0; i < 4; i++) {
        scales[4 + i] = scales[i];
        scales[8 + i] = (uint8_t)((scales[8 + i] & 15) * 17);
    }
}

/* Quantisers never make -128, and some peers rely on that. */
static void avoid_lowest(uint8_t *values, size_t n) {
    for (size_t i = 0; i < n; i++) values[i] = values[i] == 0x80 ? 0 : values[i];
}

/* Turns random bytes into a block whose weights have mean 0 and about this root mean square.
 * Each divisor is the root mean square of the block's random integers. */
static void shape_block(swiglu_type type, uint8_t *block, float rms) {
    float either_sign = block[0] & 1 ? rms : -rms;
    bool five_bits = type == SWIGLU_Q5_0 || type == SWIGLU_Q5_1 || type == SWIGLU_Q5_K;
    float middle = five_bits ? 15.5F : 7.5F, spread = five_bits ? 9.2F : 4.6F;
    switch (type) {
    case SWIGLU_Q4_0:
    case SWIGLU_Q5_0: put_f16(block, either_sign / spread); break;
    case SWIGLU_Q4_1:
    case SWIGLU_Q5_1:
        put_f16(block, rms / spread);
        put_f16(block + 2, -middle * rms / spread);
        break;
    case SWIGLU_Q4_K:
    case SWIGLU_Q5_K:
        put_f16(block, rms / (36.5F * spread));
        put_f16(block + 2, middle * rms / (36.5F * spread));
        match_minimums(block + 4);
        break;
    case SWIGLU_Q6_K: put_f16(block + 208, either_sign / (74 * 18.5F)); break;
    case SWIGLU_Q8_0:
        put_f16(block, rms / 74);
        avoid_lowest(block + 2, 32);
        break;
    case SWIGLU_MXFP4: block[0] = (uint8_t)(127 + lroundf(log2f(rms / 2.9F))); break;
    default: die("cannot make up weights of type %s", swiglu_describe_type(type).name);
    }
}

static void fill_floats(swiglu_type type, void *pool, size_t n, float rms, uint64_t seed) {
    float *values = allocate(n, sizeof *values);
    fill_random(n, values, rms, seed);
    if (type == SWIGLU_F16)
        swiglu_f32_to_f16(n, values, pool);
    else if (type == SWIGLU_BF16)
        swiglu_f32_to_bf16(n, values, pool);
    else
        memcpy(pool, values, n * sizeof *values);
    free(values);
}

static uint8_t *new_pool(swiglu_type type, size_t blocks, float rms, uint64_t seed) {
    swiglu_type_info info = swiglu_describe_type(type);
    uint8_t *pool = allocate(blocks, info.block_bytes);
    if (type == SWIGLU_F32 || type == SWIGLU_F16 || type == SWIGLU_BF16) {
        fill_floats(type, pool, blocks, rms, seed);
        return pool;
    }
    for (size_t i = 0; i < blocks * info.block_bytes; i++) pool[i] = (uint8_t)next_random(&seed);
    if (type == SWIGLU_I8_GROUPED) {
        avoid_lowest(pool, blocks * info.block_bytes);
        return pool;
    }
    for (size_t i = 0; i < blocks; i++) {
        float variation = 0.75F + (float)(next_random(&seed) % 512) / 1024;
        shape_block(type, pool + i * info.block_bytes, rms * variation);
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
    size_t row_bytes = 0, block_bytes = swiglu_describe_type(type).block_bytes;
    require(swiglu_row_bytes(type, columns, &row_bytes));
    float rms = 1 / sqrtf((float)columns);
    uint8_t *data = allocate_resident(rows, row_bytes);
    size_t starts = smaller(WINDOW_STARTS, 16 * rows);
    uint8_t *pool = new_pool(type, starts + row_bytes / block_bytes, rms, next_random(&seed));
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
