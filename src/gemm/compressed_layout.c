/* Floats whose values are all bf16, in about 12.1 bits each and with no loss. Strips lie as in the
 * packed layout, but each slice of one is a compressed_strip. It is expanded to bf16 as it is
 * needed, so the products have the bits of plain bf16. */
#include "gemm/layout.h"

static size_t compressed_bytes(const format *f, size_t depth) {
    (void)f;
    return saturating_sum(pieces(depth, SLICE) * sizeof(compressed_strip),
                          saturating_product(pieces(depth, BAND_COLUMNS), BAND_BYTES));
}

static const compressed_strip *compressed_at(const panel *p, size_t strip, size_t offset) {
    return (const void *)(packed_strip(p, strip) + compressed_bytes(&format_BF16, offset));
}

static void apply_patches(const compressed_strip *from, uint8_t *to) {
    for (const patch *fix = from->patches; fix < from->patches + from->patch_count; fix++)
        memcpy(to + fix->offset, &fix->value, sizeof fix->value);
}

static void expand_patched_bands(const compressed_strip *from, uint8_t *to) {
    for (uint32_t left = from->patched_bands; left; left &= left - 1) {
        const size_t band = (size_t)__builtin_ctz(left);
        active_kernels()->expand(from, band, band + 1, to, &NO_PREFETCHES);
    }
}

/* A kernel that reads compressed strips finds only the patched bands expanded, in its own scratch
 * memory. Its inputs are padded with zeros to a whole band, and so are the weights. */
static void read_compressed_slice(panel_walk *walk, size_t offset, packed_slice *slice) {
    const panel *p = &walk->product->weights;
    const bool as_they_lie = swiglu_kernels[walk->plan.kernel].source == FROM_COMPRESSED_STRIPS;
    const size_t plain_bytes = max_size(strip_bytes(&format_BF16, SLICE), walk->least_stride);
    uint8_t *plain =
        as_they_lie ? (uint8_t *)walk->scratch->decoded : walk->scratch->packed + walk->kept_bytes;
    if (offset == 0) walk->ahead = swiglu_follow_strips(walk, slice->strips);
    slice->data = as_they_lie ? (const uint8_t *)compressed_at(p, 0, offset) : plain;
    slice->stride = as_they_lie ? p->matrix->view.row_stride_bytes : plain_bytes;
    for (size_t strip = 0; strip < slice->strips; strip++, plain += plain_bytes) {
        const compressed_strip *from = compressed_at(p, strip, offset);
        if (as_they_lie)
            expand_patched_bands(from, plain);
        else
            active_kernels()->expand(from, 0, pieces(slice->depth, BAND_COLUMNS), plain,
                                     &walk->ahead);
        apply_patches(from, plain);
    }
}

const layout swiglu_compressed_layout = {.read_slice = read_compressed_slice,
                                         .aim_at_slice = swiglu_aim_at_strips,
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
    const size_t bands = pieces(depth, BAND_COLUMNS);
    const size_t bytes = strip_bytes(&format_BF16, bands * BAND_COLUMNS);
    _Alignas(CACHE_LINE) uint8_t plain[sizeof(float) * STRIP * SLICE];
    uint8_t *expanded = plain + sizeof plain / 2;
    swiglu_pack_slice(job->matrix, strip * STRIP, column, depth, plain, &NO_PREFETCHES);
    if (f->type != SWIGLU_BF16 && !k->narrow(f, plain, depth)) return false;
    memset(plain + strip_bytes(&format_BF16, depth), 0, bytes - strip_bytes(&format_BF16, depth));

    compressed_strip *to =
        (void *)(job->to + strip * job->stride + compressed_bytes(&format_BF16, column));
    k->compress(plain, bands, to);
    k->expand(to, 0, bands, expanded, &NO_PREFETCHES);
    const size_t count = find_patches(plain, expanded, bytes, to->own_patches, OWN_PATCHES);
    to->patch_count = (uint32_t)count;
    to->patches = to->own_patches;
    if (count > OWN_PATCHES) {
        const size_t first = atomic_fetch_add(&job->spare_used, count);
        if (first + count > job->spare_count) return false;
        to->patches = job->spare + first;
        find_patches(plain, expanded, bytes, job->spare + first, count);
    }
    to->patched_bands = 0;
    for (size_t i = 0; i < count; i++)
        to->patched_bands |= 1U << to->patches[i].offset / strip_bytes(&format_BF16, BAND_COLUMNS);
    return true;
}

static void compress_strips(void *arg, size_t task, item_range now, item_range next) {
    (void)task;
    (void)next;
    compressing_job *job = arg;
    for (size_t strip = now.begin; strip < now.end; strip++)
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
    const size_t stride = compressed_bytes(&format_BF16, matrix->depth);
    const size_t most = strip_bytes(&format_BF16, matrix->depth) / 16 * 14;
    if (stride > most) return 0;
    compressing_job job = {.matrix = matrix,
                           .to = to,
                           .stride = stride,
                           .spare = (void *)(to + strips * stride),
                           .spare_count = strips * (most - stride) / sizeof(patch)};
    share_out_strips(matrix, workers, compress_strips, &job);
    if (job.failed) return 0;
    point_at_strips(matrix, to, stride);
    matrix->format = format_BF16;
    matrix->compressed = true;
    return strips * stride + job.spare_used * sizeof(patch);
}
