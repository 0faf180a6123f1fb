#include "attend/sight.h"

#include <math.h>

static uint64_t bits_below(size_t count) {
    return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}

static size_t mask_value_bytes(const attention_job *job) {
    return job->given.mask.type == SWIGLU_F32 ? 4 : 2;
}

static const uint8_t *mask_at(const attention_job *job, size_t token, size_t row) {
    const swiglu_matrix *mask = &job->given.mask;
    return (const uint8_t *)mask->data + token * mask->row_stride_bytes +
           row * mask_value_bytes(job);
}

static size_t rows_in_block(const attention_job *job, size_t first_row) {
    return min_size(BLOCK_ROWS, job->given.rows - first_row);
}

static void read_mask(const attention_job *job, size_t token, size_t first_row,
                      float values[BLOCK_ROWS]) {
    const size_t count = rows_in_block(job, first_row);
    if (job->given.mask.type == SWIGLU_F32)
        memcpy(values, mask_at(job, token, first_row), count * sizeof *values);
    else
        active_kernels()->to_f32(job->given.mask.type, count, mask_at(job, token, first_row),
                                 values);
}

/* Nearly every block of a real mask is all 0 or all -INFINITY, which its bytes show. */
static uint64_t unmasked_rows(const attention_job *job, size_t token, size_t first_row,
                              bool *has_bias) {
    const size_t count = rows_in_block(job, first_row), size = mask_value_bytes(job);
    const uint8_t *bytes = mask_at(job, token, first_row);
    const bool is_uniform = memcmp(bytes, bytes + size, (count - 1) * size) == 0;
    float values[BLOCK_ROWS];
    if (is_uniform) {
        uint32_t bits = 0;
        memcpy(&bits, bytes, size == 2 ? 2 : 4);
        const swiglu_type type = job->given.mask.type;
        if (bits == 0) return UINT64_MAX;
        if (bits == (type == SWIGLU_F32 ? 0xFF800000 : type == SWIGLU_F16 ? 0xFC00 : 0xFF80))
            return 0;
    }
    read_mask(job, token, first_row, values);
    uint64_t seen = 0;
    bool adds = false;
    for (size_t i = 0; i < count; i++) {
        const bool is_seen = bits_of(values[i]) != bits_of(-INFINITY);
        seen |= (uint64_t)is_seen << i;
        adds |= is_seen & (bits_of(values[i]) != 0);
    }
    *has_bias |= adds;
    return seen;
}

static uint64_t indexed_rows(const attention_job *job, size_t first_row) {
    if (!job->given.row_indices) return UINT64_MAX;
    uint64_t seen = 0;
    for (size_t i = 0; i < rows_in_block(job, first_row); i++)
        seen |= (uint64_t)(job->given.row_indices[first_row + i] >= 0) << i;
    return seen;
}

/* The last row is repeated for kernels that read a whole tile. */
static void list_rows(const attention_job *job, block_sight *sight) {
    const int32_t *indices = job->given.row_indices;
    const cache_side keys = job->sides[KEYS], values = job->sides[VALUES];
    size_t count = 0, row = 0;
    sight->count = (size_t)__builtin_popcountll(sight->any);
    for (uint64_t left = sight->any; left || count % ATTENTION_UNIT; left &= left - 1, count++) {
        if (left) {
            sight->places[count] = (uint8_t)__builtin_ctzll(left);
            row = sight->first_row + sight->places[count];
            if (indices) row = (size_t)indices[row];
        }
        sight->rows[KEYS][count] = keys.data + row * keys.row_stride;
        sight->rows[VALUES][count] = values.data + row * values.row_stride;
    }
}

bool swiglu_look_at_block(const attention_job *job, attention_item item, size_t first_row,
                          block_sight *sight) {
    const size_t first_token = item.query / job->group,
                 last_token = (item.query + item.queries - 1) / job->group;
    const uint64_t indexed = indexed_rows(job, first_row);
    sight->first_row = first_row;
    sight->first_token = first_token;
    sight->any = 0;
    sight->all = UINT64_MAX;
    sight->has_bias = false;
    for (size_t token = first_token; token <= last_token; token++) {
        const row_range range = rows_in_sight(job, token, token);
        uint64_t seen = indexed & bits_below(range.end - min_size(range.end, first_row)) &
                        ~bits_below(range.begin - min_size(range.begin, first_row));
        if (seen && job->given.mask.data)
            seen &= unmasked_rows(job, token, first_row, &sight->has_bias);
        sight->of_token[token - first_token] = seen;
        sight->any |= seen;
        sight->all &= seen;
    }
    if (sight->any) list_rows(job, sight);
    return sight->any != 0;
}

bool swiglu_queries_see(const attention_job *job, const block_sight *sight, size_t query,
                        size_t count) {
    if (sight->all) return true;
    for (size_t token = query / job->group; token <= (query + count - 1) / job->group; token++)
        if (sight->of_token[token - sight->first_token]) return true;
    return false;
}

void swiglu_mask_scores(const attention_job *job, const block_sight *sight, size_t query,
                        size_t count, float *scores, size_t query_step, size_t row_step) {
    if (sight->all == sight->any && !sight->has_bias) return;
    for (size_t done = 0, heads; done < count; done += heads) {
        const size_t token = (query + done) / job->group;
        const uint64_t seen = sight->of_token[token - sight->first_token];
        heads = min_size(count - done, (token + 1) * job->group - (query + done));
        if (seen == sight->any && !sight->has_bias) continue;
        float bias[BLOCK_ROWS];
        if (sight->has_bias) read_mask(job, token, sight->first_row, bias);
        for (size_t i = 0; i < sight->count; i++) {
            float *score = scores + done * query_step + i * row_step;
            const size_t place = sight->places[i];
            if (!(seen >> place & 1))
                for (size_t h = 0; h < heads; h++) score[h * query_step] = -INFINITY;
            else if (sight->has_bias)
                for (size_t h = 0; h < heads; h++) score[h * query_step] += bias[place];
        }
    }
}
