#include "matrices.h"

#include "cases.h"

static swiglu_type_info described_or_skipped(swiglu_type type) {
    if (!is_supported(type)) skip();
    return swiglu_describe_type(type);
}

size_t row_bytes(swiglu_type type, size_t columns) {
    size_t bytes = 0;
    (void)described_or_skipped(type);
    assert_ok(swiglu_row_bytes(type, columns, &bytes));
    return bytes;
}

size_t element_alignment(swiglu_type type) { return is_quantised(type) ? 1 : row_bytes(type, 1); }

size_t whole_blocks(swiglu_type type, size_t columns) {
    const size_t length = described_or_skipped(type).block_length;
    const size_t block = type == SWIGLU_I8_GROUPED ? 32 : length;
    return (columns + block - 1) / block * block;
}

/* Clears the bits of a little-endian float that bf16 lacks. */
static void cut_to_bf16(swiglu_type type, uint8_t *value) {
    if (type == SWIGLU_F32) value[0] = value[1] = 0;
    if (type == SWIGLU_F16) value[0] &= 0xf8;
}

static void add_data(swiglu_matrix *matrix, size_t rows, size_t columns, matrix_style style,
                     float size) {
    const size_t dense = row_bytes(matrix->type, columns);
    const size_t stride = dense + style.padding * element_alignment(matrix->type);
    const size_t block = swiglu_describe_type(matrix->type).block_bytes;
    uint8_t *data = guarded((rows - 1) * stride + dense);
    for (size_t r = 0; r < rows; r++)
        for (size_t at = 0; at < dense; at += block) {
            random_block(matrix->type, data + r * stride + at, size);
            if (style.bf16_values) cut_to_bf16(matrix->type, data + r * stride + at);
        }
    matrix->data = data;
    matrix->row_stride_bytes = style.padding ? stride : 0;
}

swiglu_matrix random_matrix(swiglu_type type, size_t rows, size_t columns, matrix_style style) {
    const float size = 1.5f / sqrtf((float)columns);
    swiglu_matrix matrix = {.type = type, .transposed = style.transposed && !is_quantised(type)};
    add_data(&matrix, matrix.transposed ? columns : rows, matrix.transposed ? rows : columns, style,
             size);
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
                                  .group_size = matrix->group_size,
                                  .scale = matrix->scale};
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

void allow_mixed_products(projection *p, swiglu_type type) {
    const bool in_bf16 = is_quantised(type) ? isa_has_amx() : isa_multiplies_bf16();
    if (!p->weight.at || !(in_bf16 || is_quantised(type))) return;
    /* An error of int8 is never less than one of bf16. */
    p->round_input = is_quantised(type) ? rounded_to_int8 : rounded_to_bf16;
    p->round_back = is_quantised(type) ? rounded_going_back : rounded_to_bf16;
    if (in_bf16) p->weight = rounded_to_bf16(p->weight);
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
