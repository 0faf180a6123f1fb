/* swiglu_encode: checks everything, then converts or quantises on the team's threads. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/check.h"
#include "base/shares.h"
#include "ops/config.h"
#include "ops/encode_bundle.h"

_Static_assert(VALUES_PER_CLAIM % BUNDLE_LENGTH == 0, "a task must start on a block");

typedef struct quantiser {
    swiglu_type type;
    float limit; /* the largest magnitude that its f16 scales reach, for either sign */
    void (*encode)(const bundle *weights, uint8_t *blocks);
} quantiser;

static const quantiser quantisers[] = {
    {SWIGLU_Q8_0, 127 * F16_MAX, swiglu_encode_q8_0},
    {SWIGLU_Q4_0, 8 * F16_MAX, swiglu_encode_q4_0},
    {SWIGLU_Q4_K, 63 * F16_MAX, swiglu_encode_q4_k},
};

typedef struct job {
    const swiglu_encoding *encoding;
    swiglu_type_info type;
    const quantiser *quantiser; /* null for a float type */
    uint8_t *data;
    atomic_bool out_of_range;
} job;

static const quantiser *find_quantiser(swiglu_type type) {
    for (size_t i = 0; i < sizeof quantisers / sizeof *quantisers; i++)
        if (quantisers[i].type == type) return &quantisers[i];
    return NULL;
}

static void convert_range(void *arg, size_t begin, size_t end) {
    const job *work = arg;
    const float *values = work->encoding->values + begin;
    void *data = work->data + begin * work->type.block_bytes;
    switch (work->encoding->type) {
    case SWIGLU_F16: swiglu_f32_to_f16(end - begin, values, data); break;
    case SWIGLU_BF16: swiglu_f32_to_bf16(end - begin, values, data); break;
    default: memcpy(data, values, (end - begin) * sizeof *values);
    }
}

/* Rows are dense and whole blocks, so a bundle may run on from one into the next. */
static void quantise_range(void *arg, size_t begin, size_t end) {
    const job *work = arg;
    const swiglu_encoding *encoding = work->encoding;
    const size_t block_length = work->type.block_length;
    bundle weights = {.calibrated = encoding->importance != NULL};
    for (size_t i = 0; i < GROUP_LENGTH; i++)
        for (size_t g = 0; g < BUNDLE_GROUPS; g++) weights.importance[i][g] = 1;

    for (size_t first = begin; first < end; first += BUNDLE_LENGTH) {
        const size_t length = min_size(end - first, BUNDLE_LENGTH);
        swiglu_load_values(&weights, encoding->values + first, length / GROUP_LENGTH);
        for (size_t i = 0; encoding->importance && i < length; i += block_length) {
            swiglu_load_importance(&weights, i / GROUP_LENGTH, block_length / GROUP_LENGTH,
                                   encoding->importance + (first + i) % encoding->columns);
        }
        work->quantiser->encode(&weights,
                                work->data + first / block_length * work->type.block_bytes);
    }
}

static void scan_range(void *arg, size_t begin, size_t end) {
    job *work = arg;
    const float *values = work->encoding->values, limit = work->quantiser->limit;
    unsigned held = 0;
    for (size_t i = begin; i < end; i++) held += fabsf(values[i]) <= limit;
    if (held != end - begin) atomic_store(&work->out_of_range, true);
}

static swiglu_status check_values(job *work, const team *workers) {
    const swiglu_encoding *encoding = work->encoding;
    const float limit = work->quantiser->limit;
    swiglu_run_ranges(workers, encoding->rows * encoding->columns, VALUES_PER_CLAIM, scan_range,
                      work);
    if (!atomic_load(&work->out_of_range)) return SWIGLU_OK;
    size_t i = 0;
    while (fabsf(encoding->values[i]) <= limit) i++;
    return BAD_ARGUMENT("values has %.9g at row %zu, column %zu; %s holds finite values up to %.9g",
                        encoding->values[i], i / encoding->columns, i % encoding->columns,
                        work->type.name, limit);
}

static swiglu_status check_importance(const job *work) {
    const float *importance = work->encoding->importance;
    if (!importance) return SWIGLU_OK;
    TRY(check_unset(!work->quantiser, "importance", work->type.name));
    for (size_t i = 0; i < work->encoding->columns; i++) {
        if (importance[i] >= 0 && importance[i] <= FLT_MAX) continue;
        return BAD_ARGUMENT("importance[%zu] is %g; it must be finite and not negative", i,
                            importance[i]);
    }
    return SWIGLU_OK;
}

static swiglu_status check_buffers(const job *work, size_t row_bytes, size_t data_bytes) {
    const swiglu_encoding *encoding = work->encoding;
    const size_t rows = encoding->rows, columns = encoding->columns;
    array_list arrays = {0};
    TRY(swiglu_check_array(&arrays, floats("values", encoding->values, rows, columns, 0, READ)));
    TRY(swiglu_check_array(
        &arrays, floats("importance", encoding->importance, 1, columns, 0, READ | OPTIONAL)));
    return swiglu_check_buffer(&arrays, "data", work->data, data_bytes, rows * row_bytes, WRITTEN);
}

swiglu_status swiglu_encode(const swiglu_encoding *encoding, void *data, size_t data_bytes) {
    REQUIRE(encoding, "encoding");
    REQUIRE(encoding->values, "values");
    REQUIRE(data, "data");
    TRY(check_dimension("rows", encoding->rows));
    size_t row_bytes = 0;
    TRY(swiglu_row_bytes(encoding->type, encoding->columns, &row_bytes));
    job work = {.encoding = encoding,
                .type = swiglu_describe_type(encoding->type),
                .quantiser = find_quantiser(encoding->type),
                .data = data};
    if (!work.type.encodable) {
        return FAIL(SWIGLU_ERROR_UNSUPPORTED,
                    "type %s (%d) can be run and decoded, but not encoded", work.type.name,
                    (int)encoding->type);
    }
    team workers;
    TRY(swiglu_make_team(encoding->threads, encoding->parallel_for, encoding->pool, &workers));
    TRY(check_buffers(&work, row_bytes, data_bytes));
    TRY(check_importance(&work));
    if (work.quantiser) TRY(check_values(&work, &workers));

    swiglu_run_ranges(&workers, encoding->rows * encoding->columns, VALUES_PER_CLAIM,
                      work.quantiser ? quantise_range : convert_range, &work);
    return SWIGLU_OK;
}
