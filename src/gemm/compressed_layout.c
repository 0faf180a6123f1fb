/* Floats whose values are all bf16, in about 12.1 bits each and with no loss. Strips lie as in the
 * packed layout, but each slice of one is a compressed_strip. It is expanded to bf16 as it is
 * needed, so the products have the bits of plain bf16. */
#include "gemm/layout.h"

static size_t compressed_bytes(size_t depth) {
    return saturating_sum(pieces(depth, SLICE) * sizeof(compressed_strip),
                          saturating_product(pieces(depth, GROUP_COLUMNS), GROUP_BYTES));
}

static const compressed_strip *compressed_at(const panel *p, size_t strip, size_t offset) {
    return (const void *)(packed_strip(p, strip) + compressed_bytes(offset));
}

static uint8_t *plain_strip(panel_scratch *scratch, size_t strip) {
    return scratch->packed + strip * strip_bytes(&format_BF16, SLICE);
}

static void apply_patches(const compressed_strip *from, uint8_t *to) {
    for (const patch *fix = from->patches; fix < from->patches + from->patch_count; fix++)
        memcpy(to + fix->offset, &fix->value, sizeof fix->value);
}

static void read_compressed_slice(panel_walk *walk, size_t offset, packed_slice *slice) {
    const panel *p = &walk->product->weights;
    if (offset == 0) walk->ahead = swiglu_follow_strips(walk, slice->strips);
    slice->data = walk->scratch->packed;
    slice->stride = strip_bytes(&format_BF16, SLICE);
    for (size_t strip = 0; strip < slice->strips; strip++) {
        const compressed_strip *from = compressed_at(p, strip, offset);
        uint8_t *to = plain_strip(walk->scratch, strip);
        active_kernels()->expand(from, 0, pieces(slice->depth, GROUP_COLUMNS), to, &walk->ahead);
        apply_patches(from, to);
    }
}

static void expand_patched_groups(const compressed_strip *from, uint8_t *to) {
    for (uint32_t left = from->patched_groups; left; left &= left - 1) {
        const size_t group = (size_t)__builtin_ctz(left);
        active_kernels()->expand(from, group, group + 1, to, &NO_PREFETCHES);
    }
    apply_patches(from, to);
}

/* For some tokens, storing the expanded weights would cost more than expanding them in each tile.
 * The inputs are padded with zeros to a whole group, and so are the weights. */
static size_t expand_in_registers(const panel_product *p, panel_scratch *scratch) {
    const panel *now = &p->weights;
    const type_kernels *own = float_kernels_for(now->matrix);
    if (now->rows < PANEL || p->tokens >= own->expand_from_tokens) return 0;
    prefetcher ahead =
        swiglu_follow_strips(&(panel_walk){.product = p, .work_per_weight = p->tokens}, STRIPS);
    slice_product slice = {
        .weights = {.stride = now->matrix->view.row_stride_bytes, .strips = STRIPS},
        .tokens = p->tokens,
        .sums = p->sums,
        .sums_stride = p->sums_stride,
        .scratch = scratch->packed};
    for (size_t offset = 0; offset < now->depth; offset += SLICE, slice.add = true) {
        for (size_t strip = 0; strip < STRIPS; strip++)
            expand_patched_groups(compressed_at(now, strip, offset), plain_strip(scratch, strip));
        slice.weights.data = (const uint8_t *)compressed_at(now, 0, offset);
        slice.weights.depth = min_size(SLICE, now->depth - offset);
        slice.input = input_at(now->matrix, p->in, p->token, offset);
        own->multiply_compressed(&slice, &ahead);
    }
    return PANEL;
}

const layout swiglu_compressed_layout = {.read_slice = read_compressed_slice,
                                         .shortcut = expand_in_registers,
                                         .strip_bytes = compressed_bytes,
                                         .work_per_weight = EXPANDING_WORK};

typedef struct compressing_job {
    const operand *matrix;
    uint8_t *to;
    size_t stride;
    patch *spare; /* for slices whose patches do not fit their heads */
    size_t spare_count;
    atomic_size_t spare_used;
    atomic_bool failed;
} compressing_job;

/* Counts the weights that came back wrong, and stores as many patches as there is room for. */
static size_t find_patches(const uint8_t *wanted, const uint8_t *expanded, size_t bytes, patch *to,
                           size_t room) {
    enum { STEP = 32 };
    size_t count = 0;
    for (size_t step = 0; step < bytes; step += STEP) {
        if (memcmp(wanted + step, expanded + step, STEP) == 0) continue;
        for (size_t i = step; i < step + STEP; i += sizeof(uint16_t)) {
            if (memcmp(wanted + i, expanded + i, sizeof(uint16_t)) == 0 || count++ >= room)
                continue;
            to[count - 1].offset = (uint16_t)i;
            memcpy(&to[count - 1].value, wanted + i, sizeof(uint16_t));
        }
    }
    return count;
}

/* Gives false if a value is not a bf16, or if the matrix has run out of spare patches. */
static bool compress_slice(compressing_job *job, size_t strip, size_t column) {
    const kernels *k = active_kernels();
    const format *f = &job->matrix->format;
    const size_t depth = min_size(SLICE, job->matrix->depth - column);
    const size_t groups = pieces(depth, GROUP_COLUMNS);
    const size_t bytes = strip_bytes(&format_BF16, groups * GROUP_COLUMNS);
    _Alignas(CACHE_LINE) uint8_t plain[sizeof(float) * STRIP * SLICE];
    uint8_t *expanded = plain + sizeof plain / 2;
    swiglu_pack_slice(job->matrix, strip * STRIP, column, depth, plain, &NO_PREFETCHES);
    if (f->type != SWIGLU_BF16 && !k->narrow(f, plain, depth)) return false;
    memset(plain + strip_bytes(&format_BF16, depth), 0, bytes - strip_bytes(&format_BF16, depth));

    compressed_strip *to = (void *)(job->to + strip * job->stride + compressed_bytes(column));
    k->compress(plain, groups, to);
    k->expand(to, 0, groups, expanded, &NO_PREFETCHES);
    const size_t count = find_patches(plain, expanded, bytes, to->own_patches, OWN_PATCHES);
    to->patch_count = (uint32_t)count;
    to->patches = to->own_patches;
    if (count > OWN_PATCHES) {
        const size_t first = atomic_fetch_add(&job->spare_used, count);
        if (first + count > job->spare_count) return false;
        to->patches = job->spare + first;
        find_patches(plain, expanded, bytes, job->spare + first, count);
    }
    to->patched_groups = 0;
    for (size_t i = 0; i < count; i++)
        to->patched_groups |=
            1U << to->patches[i].offset / strip_bytes(&format_BF16, GROUP_COLUMNS);
    return true;
}

static void compress_strips(void *arg, size_t begin, size_t end) {
    compressing_job *job = arg;
    for (size_t strip = begin; strip < end; strip++)
        for (size_t column = 0; column < job->matrix->depth; column += SLICE) {
            if (atomic_load_explicit(&job->failed, memory_order_relaxed)) return;
            if (!compress_slice(job, strip, column)) atomic_store(&job->failed, true);
        }
}

size_t swiglu_compress_operand(operand *matrix, uint8_t *to, const team *workers) {
    const swiglu_type type = matrix->format.type;
    if (!active_kernels()->compress) return 0;
    if (type != SWIGLU_BF16 && type != SWIGLU_F16 && type != SWIGLU_F32) return 0;
    /* Past 14 bits a weight, the bytes saved do not pay for the expanding. */
    const size_t strips = pieces(matrix->rows, STRIP);
    const size_t stride = compressed_bytes(matrix->depth);
    const size_t most = strip_bytes(&format_BF16, matrix->depth) / 16 * 14;
    if (stride > most) return 0;
    compressing_job job = {.matrix = matrix,
                           .to = to,
                           .stride = stride,
                           .spare = (void *)(to + strips * stride),
                           .spare_count = strips * (most - stride) / sizeof(patch)};
    swiglu_run_ranges(workers, strips, strips_per_claim(strips, stride, workers), compress_strips,
                      &job);
    if (job.failed) return 0;
    point_at_strips(matrix, to, stride);
    matrix->format = format_BF16;
    matrix->compressed = true;
    return strips * stride + job.spare_used * sizeof(patch);
}
