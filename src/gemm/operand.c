#include "gemm/operand.h"

strip_source swiglu_source_at(const operand *matrix, size_t row, size_t column, size_t depth) {
    const swiglu_matrix *view = &matrix->view;
    const size_t line = view->transposed ? column : row;
    const size_t offset = source_bytes(&matrix->format, view->transposed ? row : column);
    return (strip_source){
        .type = view->type,
        .data = (const uint8_t *)view->data + line * view->row_stride_bytes + offset,
        .stride = view->row_stride_bytes,
        .depth = depth,
        .transposed = view->transposed,
        .scales = view->scales
                      ? view->scales + row * view->scales_stride + column / view->group_size
                      : NULL,
        .scales_stride = view->scales_stride,
        .group_size = view->group_size};
}

/* For what the kernel cannot read in place: a short strip, a ragged depth, or transposed 16-bit
 * values. These go through a copy padded with zeros. */
__attribute__((noinline)) static void pack_from_copy(const format *f, strip_source source,
                                                     size_t rows, uint8_t *to, prefetcher *ahead) {
    _Alignas(CACHE_LINE) uint8_t copy[sizeof(float) * STRIP * SLICE];
    _Alignas(CACHE_LINE) uint8_t packed[sizeof copy];
    float scales[STRIP][SLICE / BLOCK] = {0};
    const size_t depth = round_up(source.depth, BLOCK);
    const size_t stride = source_bytes(f, depth);
    memset(copy, 0, STRIP * stride);
    for (size_t row = 0; row < rows; row++) {
        uint8_t *line = copy + row * stride;
        if (!source.transposed)
            memcpy(line, source.data + row * source.stride, source_bytes(f, source.depth));
        else
            for (size_t k = 0; k < source.depth; k++)
                for (size_t i = 0; i < f->block_bytes; i += 2)
                    memcpy(line + k * f->block_bytes + i,
                           source.data + k * source.stride + row * f->block_bytes + i, 2);
        if (source.scales)
            memcpy(scales[row], source.scales + row * source.scales_stride,
                   depth / source.group_size * sizeof(float));
    }
    const strip_source padded = {.type = source.type,
                                 .data = copy,
                                 .stride = stride,
                                 .depth = depth,
                                 .scales = scales[0],
                                 .scales_stride = SLICE / BLOCK,
                                 .group_size = source.group_size};
    active_kernels()->pack(&padded, packed, ahead);
    memcpy(to, packed, strip_bytes(f, source.depth));
}

void swiglu_pack_slice(const operand *matrix, size_t row, size_t column, size_t depth, uint8_t *to,
                       prefetcher *ahead) {
    const strip_source source = swiglu_source_at(matrix, row, column, depth);
    const size_t rows = min_size(STRIP, matrix->rows - row);
    if (rows == STRIP && (source.transposed ? source.type == SWIGLU_F32 : depth % BLOCK == 0))
        active_kernels()->pack(&source, to, ahead);
    else
        pack_from_copy(&matrix->format, source, rows, to, ahead);
}

typedef struct packing_job {
    const operand *matrix;
    uint8_t *to;
    size_t strip_stride;
} packing_job;

static void pack_strips(void *arg, size_t begin, size_t end) {
    const packing_job *job = arg;
    const operand *matrix = job->matrix;
    prefetcher none = {0};
    for (size_t strip = begin; strip < end; strip++)
        for (size_t column = 0; column < matrix->depth; column += SLICE)
            swiglu_pack_slice(
                matrix, strip * STRIP, column, min_size(SLICE, matrix->depth - column),
                job->to + strip * job->strip_stride + strip_bytes(&matrix->format, column), &none);
}

void swiglu_pack_operand(operand *matrix, uint8_t *to, const team *workers) {
    enum { BYTES_PER_CLAIM = 2 << 20 }; /* a huge page, so that threads fault on different ones */
    packing_job job = {matrix, to, strip_bytes(&matrix->format, matrix->depth)};
    const size_t strips = pieces(matrix->rows, STRIP);
    const size_t grain =
        min_size(BYTES_PER_CLAIM / job.strip_stride, pieces(strips, workers->size));
    swiglu_run_ranges(workers, strips, grain, pack_strips, &job);
    matrix->view = (swiglu_matrix){.data = to,
                                   .type = matrix->view.type,
                                   .row_stride_bytes = job.strip_stride,
                                   .bias = matrix->view.bias,
                                   .bias_stride = matrix->view.bias_stride};
    matrix->packed = true;
}
