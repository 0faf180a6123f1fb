/* The public conversions to and from f32. They use the kernels' own decoders, with subnormals. */
#include "ops/decode.h"

#include "base/fp_mode.h"
#include "formats/matrix.h"
#include "ops/config.h"

static void convert_to_16_bits(swiglu_type type, size_t n, const float *x, uint16_t *y) {
    const fp_mode callers = fp_enter(FP_IEEE);
    active_kernels()->to_16_bits(type, n, x, y);
    fp_restore(callers);
}

static void from_16_bits(swiglu_type type, size_t n, const void *x, float *y) {
    const fp_mode callers = fp_enter(FP_IEEE);
    active_kernels()->to_f32(type, n, x, y);
    fp_restore(callers);
}

void swiglu_f32_to_f16(size_t n, const float *x, uint16_t *y) {
    convert_to_16_bits(SWIGLU_F16, n, x, y);
}
void swiglu_f32_to_bf16(size_t n, const float *x, uint16_t *y) {
    convert_to_16_bits(SWIGLU_BF16, n, x, y);
}
void swiglu_f16_to_f32(size_t n, const uint16_t *x, float *y) { from_16_bits(SWIGLU_F16, n, x, y); }
void swiglu_bf16_to_f32(size_t n, const uint16_t *x, float *y) {
    from_16_bits(SWIGLU_BF16, n, x, y);
}

/* Decodes up to STRIP neighbouring blocks of a row, as if each were a row of one strip. */
static void decode_blocks(const swiglu_matrix *view, size_t row, size_t first, size_t count,
                          float *values) {
    const kernels *k = active_kernels();
    const format f = format_of(view->type);
    _Alignas(CACHE_LINE) uint8_t blocks[STRIP * SLICE];
    _Alignas(CACHE_LINE) uint8_t strip[STRIP * SLICE];
    _Alignas(CACHE_LINE) float decoded[SLICE * STRIP];
    float scales[STRIP] = {0};
    memcpy(blocks,
           (const uint8_t *)view->data + row * view->row_stride_bytes + first * f.block_bytes,
           count * f.block_bytes);
    memset(blocks + count * f.block_bytes, 0, (STRIP - count) * f.block_bytes);
    for (size_t i = 0; view->scales && i < count; i++)
        scales[i] = view->scales[row * view->scales_stride + (first + i) * PART / view->group_size];

    prefetcher none = NO_PREFETCHES;
    const type_kernels *own = kernels_for(&f);
    own->pack(&(strip_source){blocks, f.block_bytes, f.block_length, scales, 1, PART, PART}, strip,
              &none);
    own->widen(&(packed_slice){&f, decoder_for(&f), strip, 0, 1, f.block_length}, 0, decoded,
               &none);
    k->transpose(&(row_copy){f.block_length, count, decoded, STRIP, values, f.block_length});
}

static void decode_floats(swiglu_type type, size_t n, const uint8_t *from, float *values) {
    if (type == SWIGLU_F32)
        memcpy(values, from, n * sizeof *values);
    else
        active_kernels()->to_f32(type, n, from, values);
}

void swiglu_decode_row(const swiglu_matrix *view, size_t row, size_t columns, float *values) {
    const format f = format_of(view->type);
    const uint8_t *data = view->data;
    if (view->transposed) {
        for (size_t i = 0; i < columns; i++)
            decode_floats(view->type, 1, data + i * view->row_stride_bytes + row * f.block_bytes,
                          values + i);
    } else if (!is_quantised(&f)) {
        decode_floats(view->type, columns, data + row * view->row_stride_bytes, values);
    } else {
        const size_t blocks = blocks_in(&f, columns);
        for (size_t first = 0; first < blocks; first += STRIP)
            decode_blocks(view, row, first, min_size(STRIP, blocks - first),
                          values + first * f.block_length);
    }
}

swiglu_status swiglu_decode(const swiglu_matrix *matrix, size_t rows, size_t columns,
                            float *values) {
    REQUIRE(matrix, "matrix");
    TRY(check_dimension("rows", rows));
    TRY(check_dimension("columns", columns));
    TRY(check_unset(matrix->bias != NULL, "matrix.bias", "swiglu_decode"));
    TRY(check_unset(matrix->packed != NULL, "matrix.packed", "swiglu_decode"));
    TRY(check_finite("matrix.scale", matrix->scale));
    array_list arrays;
    arrays.count = 0;
    swiglu_matrix view;
    TRY(swiglu_check_matrix(&arrays, MATRIX_NAMES("matrix"), matrix, rows, columns, &view));
    TRY(swiglu_check_array(&arrays, floats("values", values, rows, columns, 0, WRITTEN)));

    const fp_mode callers = fp_enter(FP_IEEE);
    for (size_t row = 0; row < rows; row++)
        swiglu_decode_row(&view, row, columns, values + row * columns);
    if (is_set(view.scale))
        active_kernels()->scale_rows(&(row_copy){1, rows * columns, values, 0, values, 0},
                                     view.scale, false);
    fp_restore(callers);
    return SWIGLU_OK;
}
