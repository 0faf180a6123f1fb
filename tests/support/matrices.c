#include "matrices.h"

#include "cases.h"

size_t row_bytes(swiglu_type type, size_t columns) {
    size_t bytes = 0;
    assert_ok(swiglu_row_bytes(type, columns, &bytes));
    return bytes;
}

size_t element_alignment(swiglu_type type) {
    if (type == SWIGLU_F32) return sizeof(float);
    return type == SWIGLU_MXFP4 || type == SWIGLU_I8_GROUPED ? 1 : sizeof(uint16_t);
}

size_t whole_blocks(swiglu_type type, size_t columns) {
    const size_t block = type == SWIGLU_I8_GROUPED ? 32 : swiglu_describe_type(type).block_length;
    return (columns + block - 1) / block * block;
}

static float random_scale(float size) { return size * (1 + random_float(0.5f)); }

static void put_f16(uint8_t *at, float value) {
    uint16_t half = 0;
    swiglu_f32_to_f16(1, &value, &half);
    memcpy(at, &half, sizeof half);
}

/* A scale, and after it the offset that centres the values on zero. */
static void put_scale_and_offset(uint8_t *at, float scale, float offset_over_scale) {
    put_f16(at, scale);
    put_f16(at + 2, scale * offset_over_scale);
}

/* The divisors are the root mean squares of each type's random integers. */
static void fill_block(swiglu_type type, uint8_t *block, size_t bytes, float size) {
    for (size_t i = 0; i < bytes; i++) block[i] = (uint8_t)random_bits();
    const float scale = random_scale(random_flag() ? size : -size), value = random_float(2 * size);
    int exponent = 0;
    switch (type) {
    case SWIGLU_F32: memcpy(block, &value, sizeof value); break;
    case SWIGLU_F16: put_f16(block, value); break;
    case SWIGLU_BF16: memcpy(block, (const uint8_t *)&value + 2, 2); break;
    case SWIGLU_Q8_0: put_f16(block, scale / 74); break;
    case SWIGLU_Q4_0: put_f16(block, scale / 4.6f); break;
    case SWIGLU_Q5_0: put_f16(block, scale / 9.2f); break;
    case SWIGLU_Q4_1: put_scale_and_offset(block, scale / 4.6f, -7.5f); break;
    case SWIGLU_Q5_1: put_scale_and_offset(block, scale / 9.2f, -15.5f); break;
    case SWIGLU_Q4_K: put_scale_and_offset(block, scale / 260, 7.5f); break;
    case SWIGLU_Q5_K: put_scale_and_offset(block, scale / 530, 15.5f); break;
    case SWIGLU_Q6_K: put_f16(block + 208, scale / 1370); break;
    case SWIGLU_MXFP4:
        (void)frexpf(scale / 4, &exponent);
        block[0] = (uint8_t)(127 + exponent);
        break;
    default: break;
    }
}

static void add_data(swiglu_matrix *matrix, size_t rows, size_t columns, size_t padding,
                     float size) {
    const size_t dense = row_bytes(matrix->type, columns);
    const size_t stride = dense + padding * element_alignment(matrix->type);
    const size_t block = swiglu_describe_type(matrix->type).block_bytes;
    uint8_t *data = guarded((rows - 1) * stride + dense);
    for (size_t r = 0; r < rows; r++)
        for (size_t at = 0; at < dense; at += block)
            fill_block(matrix->type, data + r * stride + at, block, size);
    matrix->data = data;
    matrix->row_stride_bytes = padding ? stride : 0;
}

swiglu_matrix random_matrix(swiglu_type type, size_t rows, size_t columns, matrix_style style) {
    const float size = 1.5f / sqrtf((float)columns);
    swiglu_matrix matrix = {.type = type, .transposed = style.transposed && !is_quantised(type)};
    add_data(&matrix, matrix.transposed ? columns : rows, matrix.transposed ? rows : columns,
             style.padding, size);
    if (type == SWIGLU_I8_GROUPED) {
        matrix.group_size = style.group_size ? style.group_size : 32;
        const size_t groups = columns / matrix.group_size;
        matrix.scales_stride = style.padding ? groups + style.padding : 0;
        matrix.scales = random_rows(rows, groups, matrix.scales_stride, size / 40);
    }
    if (style.bias) {
        matrix.bias_stride = style.padding ? 1 + style.padding : 0;
        matrix.bias = random_rows(rows, 1, matrix.bias_stride, 0.5f);
    }
    make_read_only(matrix.data);
    make_read_only(matrix.scales);
    make_read_only(matrix.bias);
    return matrix;
}

projection decoded(const swiglu_matrix *matrix, size_t rows, size_t columns, bool rounds) {
    if (!matrix->data) return (projection){0};
    const swiglu_matrix stored = {.data = matrix->data,
                                  .type = matrix->type,
                                  .row_stride_bytes = matrix->row_stride_bytes,
                                  .scales = matrix->scales,
                                  .scales_stride = matrix->scales_stride,
                                  .group_size = matrix->group_size};
    const size_t height = matrix->transposed ? columns : rows, width = rows * columns / height;
    float *values = temporary(rows * columns * sizeof(float));
    assert_ok(swiglu_decode(&stored, height, width, values));
    projection p = {.weight = table_of(values, height, width, 0)};
    if (rounds && is_quantised(matrix->type)) p.round_input = rounded_to_int8;
    if (rounds && matrix->type == SWIGLU_BF16) p.round_input = rounded_to_bf16;
    if (matrix->transposed) p.weight = transposed(p.weight);
    if (matrix->bias) p.bias = transposed(table_of(matrix->bias, rows, 1, matrix->bias_stride));
    return p;
}

void discard_matrix(const swiglu_matrix *matrix) {
    make_inaccessible(matrix->data);
    make_inaccessible(matrix->scales);
    make_inaccessible(matrix->bias);
}

size_t fused_row(swiglu_layout layout, size_t rows, size_t row, bool up) {
    if (layout == SWIGLU_INTERLEAVED) return 2 * row + up;
    return up == (layout == SWIGLU_GATE_FIRST) ? rows + row : row;
}
