/* From the caller's matrix to packed strips: a slice of one, or all of them. */
#include "gemm/layout.h"

strip_source swiglu_source_at(const operand *matrix, size_t row, size_t column, size_t depth) {
    const swiglu_matrix *view = &matrix->view;
    strip_source source = {
        .data = borrowed_at(matrix, row, column), .stride = view->row_stride_bytes, .depth = depth};
    if (!view->scales) return source;
    source.scales = view->scales + row * view->scales_stride + column / view->group_size;
    source.scales_stride = view->scales_stride;
    source.group_size = view->group_size;
    source.left_in_group = view->group_size - column % view->group_size;
    return source;
}

/* For what the kernel cannot read in place: a short strip, a ragged depth, or transposed narrow
 * floats. These go through a copy padded with zeros. */
__attribute__((noinline)) static void pack_from_copy(const operand *matrix, strip_source source,
                                                     size_t rows, uint8_t *to, prefetcher *ahead) {
    const format *f = &matrix->format;
    _Alignas(CACHE_LINE) uint8_t copy[sizeof(float) * STRIP * SLICE];
    float scales[STRIP][SLICE / PART] = {0};
    const size_t depth = round_up(source.depth, PART);
    const size_t stride = source_bytes(f, depth);
    memset(copy, 0, STRIP * stride);
    for (size_t row = 0; row < rows; row++) {
        uint8_t *line = copy + row * stride;
        if (!matrix->view.transposed)
            memcpy(line, source.data + row * source.stride, source_bytes(f, source.depth));
        else
            for (size_t k = 0; k < source.depth; k++)
                for (size_t i = 0; i < f->block_bytes; i++)
                    line[k * f->block_bytes + i] =
                        source.data[k * source.stride + row * f->block_bytes + i];
        if (!source.scales) continue;
        const size_t groups =
            pieces(depth + source.group_size - source.left_in_group, source.group_size);
        memcpy(scales[row], source.scales + row * source.scales_stride, groups * sizeof(float));
    }
    const size_t whole = source.depth / PART * PART;
    strip_source padded = {
        copy, stride, whole, scales[0], SLICE / PART, source.group_size, source.left_in_group};
    kernels_for(f)->pack(&padded, to, ahead);
    if (whole == depth) return;
    /* Only floats end within a part, and `to` has no room for all of it. */
    _Alignas(CACHE_LINE) uint8_t last[sizeof(float) * STRIP * PART];
    padded.data += source_bytes(f, whole);
    padded.depth = PART;
    kernels_for(f)->pack(&padded, last, ahead);
    memcpy(to + strip_bytes(f, whole), last, strip_bytes(f, source.depth - whole));
}

void swiglu_pack_slice(const operand *matrix, size_t row, size_t column, size_t depth, uint8_t *to,
                       prefetcher *ahead) {
    const strip_source source = swiglu_source_at(matrix, row, column, depth);
    const size_t rows = min_size(STRIP, matrix->rows - row);
    const bool transposed = matrix->view.transposed;
    if (rows < STRIP || (transposed ? matrix->view.type != SWIGLU_F32 : depth % PART != 0))
        pack_from_copy(matrix, source, rows, to, ahead);
    else if (transposed)
        active_kernels()->pack_transposed(&source, to, ahead);
    else
        kernels_for(&matrix->format)->pack(&source, to, ahead);
}

typedef struct packing_job {
    const operand *matrix;
    uint8_t *to;
    size_t strip_stride;
} packing_job;

static void pack_strips(void *arg, size_t task, item_range now, item_range next) {
    (void)task;
    (void)next;
    const packing_job *job = arg;
    const operand *matrix = job->matrix;
    prefetcher none = NO_PREFETCHES;
    for (size_t strip = now.begin; strip < now.end; strip++)
        for (size_t column = 0; column < matrix->depth; column += SLICE)
            swiglu_pack_slice(
                matrix, strip * STRIP, column, min_size(SLICE, matrix->depth - column),
                job->to + strip * job->strip_stride + strip_bytes(&matrix->format, column), &none);
}

size_t swiglu_pack_operand(operand *matrix, uint8_t *to, const team *workers) {
    const size_t compressed = swiglu_compress_operand(matrix, to, workers);
    if (compressed) return compressed;
    packing_job job = {matrix, to, strip_bytes(&matrix->format, matrix->depth)};
    share_out_strips(matrix, workers, pack_strips, &job);
    point_at_strips(matrix, to, job.strip_stride);
    return packed_bytes(matrix);
}
