/* swiglu_attend against the peers' attention, for the last tokens of a cache that comes from
 * memory. */
#include "suites/suites.h"

#include "contenders/contenders.h"
#include "reference.h"
#include "rows.h"
#include "support.h"
#include "synthetic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct column columns[] = {{"rows", "rows", AS_COUNT, 6},
                                        TOKENS_COLUMN,
                                        CONTENDER_COLUMN(0),
                                        TIMING_COLUMNS,
                                        RATE_COLUMNS,
                                        {"speedup_over_ggml", "vs ggml", AS_RATIO, 0},
                                        {"speedup_over_ik", "vs ik", AS_RATIO, 0},
                                        ERROR_COLUMN,
                                        {0}};

struct our_call {
    const struct attention_job *job;
    swiglu_batch batch;
};

static void *prepare_ours(const struct attention_job *job) {
    struct our_call *call = allocate(1, sizeof *call);
    call->job = job;
    call->batch =
        (swiglu_batch){.tokens = job->tokens, .x = job->x, .y = job->y, .threads = job->threads};
    require(
        swiglu_attend_workspace_bytes(&job->attention, &call->batch, &call->batch.workspace_bytes));
    call->batch.workspace = allocate_resident(call->batch.workspace_bytes, 1);
    return call;
}

static void run_ours(void *state, size_t copy) {
    const struct our_call *call = state;
    swiglu_attention attention = call->job->attention;
    attention.keys.data = (const char *)attention.keys.data + copy * call->job->copy_bytes;
    attention.values.data = (const char *)attention.values.data + copy * call->job->copy_bytes;
    require(swiglu_attend(&attention, &call->batch));
}

static void release_ours(void *state) {
    free(((struct our_call *)state)->batch.workspace);
    free(state);
}

static const struct attention_calls our_calls = {
    .prepare = prepare_ours, .run = run_ours, .release = release_ours};

/* All entrants share one count of runs, so that none meets a copy that another has just read. */
struct rotation {
    size_t copies, runs;
};

struct entrant {
    const char *name;
    const struct attention_calls *calls;
    void *state;
    struct rotation *rotation;
    double error;
};

static void run_entrant(void *state) {
    const struct entrant *e = state;
    e->calls->run(e->state, e->rotation->runs++ % e->rotation->copies);
}

/* The last token's outputs, in double. It sees every row. */
static double *expected_outputs(const struct attention_job *job) {
    const swiglu_attention *a = &job->attention;
    const size_t width = a->key_width, row_width = a->cache_heads * width,
                 group = a->heads / a->cache_heads;
    float *key = allocate(2 * row_width, sizeof *key), *value = key + row_width;
    double *y = allocate(a->heads * width, sizeof *y), *totals = allocate(a->heads, sizeof *totals);
    const float *x = job->x + (job->tokens - 1) * a->heads * width;
    for (size_t row = 0; row < a->rows; row++) {
        const swiglu_matrix keys = matrix_from_row(&a->keys, row, row_width),
                            values = matrix_from_row(&a->values, row, row_width);
        require(swiglu_decode(&keys, 1, row_width, key));
        require(swiglu_decode(&values, 1, row_width, value));
        for (size_t h = 0; h < a->heads; h++) {
            double score = 0;
            for (size_t i = 0; i < width; i++)
                score += (double)x[h * width + i] * key[h / group * width + i];
            const double weight = exp(score / sqrt((double)width));
            totals[h] += weight;
            for (size_t i = 0; i < width; i++)
                y[h * width + i] += weight * value[h / group * width + i];
        }
    }
    for (size_t i = 0; i < a->heads * width; i++) y[i] /= totals[i / width];
    free(key);
    free(totals);
    return y;
}

/* Gives how many were right. Peers round the queries, and some keep their sums in f16. */
static size_t enter_all(const struct options *options, const struct attention_job *job,
                        struct rotation *rotation, struct entrant *entrants) {
    const size_t width = job->attention.heads * job->attention.key_width;
    double *expected = expected_outputs(job);
    size_t count = 0;
    for (const struct contender_family *const *family = contender_families(); *family; family++) {
        const bool is_ours = *family == &library_family;
        struct entrant e = {.name = is_ours ? "swiglu" : (*family)->name,
                            .calls = is_ours ? &our_calls : (*family)->attention,
                            .rotation = rotation};
        if (!is_ours && !is_selected(options, e.name) && !is_selected(options, "peers")) continue;
        if (!e.calls || !(e.state = e.calls->prepare(job))) continue;
        memset(job->y, 0xFF, job->tokens * width * sizeof(float));
        run_entrant(&e);
        e.error = relative_error(width, job->y + (job->tokens - 1) * width, expected, width);
        if (check_error(e.name, e.error, is_ours ? F32_TOLERANCE : 6e-2))
            entrants[count++] = e;
        else
            e.calls->release(e.state);
    }
    free(expected);
    return count;
}

static void report_entrants(const struct attention_job *job, const struct entrant *entrants,
                            const struct racer *timed, size_t count, struct ceilings ceilings) {
    const swiglu_attention *a = &job->attention;
    const double seen = (double)a->rows - (double)(job->tokens - 1) / 2;
    const struct work work = {.bytes = 2 * (double)job->copy_bytes,
                              .operations =
                                  4 * seen * (double)(job->tokens * a->heads * a->key_width)};
    for (size_t i = 0; i < count; i++) {
        json_object *row = new_object();
        put_text(row, "contender", entrants[i].name);
        put_text(row, "type", swiglu_describe_type(a->keys.type).name);
        put_number(row, "heads", (double)a->heads);
        put_number(row, "cache_heads", (double)a->cache_heads);
        put_number(row, "head_width", (double)a->key_width);
        put_number(row, "rows", (double)a->rows);
        put_number(row, "tokens", (double)job->tokens);
        put_number(row, "threads", job->threads);
        add_timing(row, &timed[i]);
        add_rates(row, &timed[i], job->tokens, work, ceilings);
        for (size_t peer = 1; i == 0 && peer < count; peer++)
            add_ratio(row,
                      strcmp(entrants[peer].name, "ik") == 0 ? "speedup_over_ik"
                                                             : "speedup_over_ggml",
                      &timed[peer], &timed[i]);
        put_number(row, "error", entrants[i].error);
        report_row(row);
    }
}

static uint16_t *causal_mask(size_t tokens, size_t rows) {
    enum { F16_MINUS_INFINITY = 0xFC00 };
    const size_t padded = (tokens / MASK_ROW_MULTIPLE + 1) * MASK_ROW_MULTIPLE;
    uint16_t *mask = allocate_resident(padded * rows, sizeof *mask);
    for (size_t i = 0; i < padded * rows; i++)
        mask[i] =
            i / rows < tokens && i % rows <= rows - tokens + i / rows ? 0 : F16_MINUS_INFINITY;
    return mask;
}

static bool time_cell(const struct options *options, struct attention_job job,
                      struct rotation *rotation) {
    const size_t width = job.attention.heads * job.attention.key_width;
    uint16_t *mask = causal_mask(job.tokens, job.attention.rows);
    job.attention.mask = (swiglu_matrix){.data = mask, .type = SWIGLU_F16};
    job.x = synthetic_tokens(job.tokens, width, 3);
    job.y = allocate_resident(job.tokens * width, sizeof(float));
    struct entrant entrants[MAX_RACERS];
    struct racer timed[MAX_RACERS];
    const size_t count = enter_all(options, &job, rotation, entrants);
    const bool is_right = count && entrants->calls == &our_calls;
    for (size_t i = 0; i < count; i++)
        timed[i] = (struct racer){.run = run_entrant, .state = &entrants[i]};
    if (is_right)
        report_entrants(&job, entrants, timed, count, race_with_ceilings(options, timed, count));
    for (size_t i = 0; i < count; i++) entrants[i].calls->release(entrants[i].state);
    free(mask);
    free(job.x);
    free(job.y);
    return is_right;
}

/* Copies of random rows, whose values have a variance of about 1. */
static swiglu_matrix synthetic_cache(const struct attention_job *job, swiglu_type type,
                                     size_t copies, uint64_t seed) {
    const size_t block_bytes = swiglu_describe_type(type).block_bytes;
    uint8_t *data = allocate_resident(copies, job->copy_bytes);
    for (size_t at = 0; at < job->copy_bytes; at += block_bytes)
        make_block(type, data + at, 1, &seed);
    replicate(data, job->copy_bytes, copies);
    return (swiglu_matrix){.data = data, .type = type};
}

static bool time_cache(const struct options *options, swiglu_type type, size_t rows) {
    const size_t *heads = options->heads.values;
    const struct number_list tokens = tokens_or_default(options);
    struct attention_job job = {.attention = {.heads = heads[0],
                                              .cache_heads = heads[1],
                                              .key_width = heads[2],
                                              .rows = rows},
                                .threads = options->threads};
    require(swiglu_row_bytes(type, rows * heads[1] * heads[2], &job.copy_bytes));
    struct rotation rotation = {.copies =
                                    copies_to_rotate(options->rotate_bytes, 2 * job.copy_bytes)};
    job.attention.keys = synthetic_cache(&job, type, rotation.copies, 1);
    job.attention.values = synthetic_cache(&job, type, rotation.copies, 2);
    bool all_right = true;
    for (size_t i = 0; i < tokens.count; i++) {
        job.tokens = tokens.values[i];
        if (job.tokens <= rows) all_right &= time_cell(options, job, &rotation);
    }
    free((void *)job.attention.keys.data);
    free((void *)job.attention.values.data);
    return all_right;
}

bool attention_suite(const struct options *options) {
    const struct number_list types =
        list_or(options->types, (struct number_list){2, {SWIGLU_F16, SWIGLU_Q8_0}});
    const struct number_list rows = list_or(options->rows, (struct number_list){1, {4096}});
    const size_t *heads = options->heads.values;
    bool all_right = true;
    for (size_t t = 0; t < types.count; t++) {
        const swiglu_type type = (swiglu_type)types.values[t];
        const swiglu_type_info info = swiglu_describe_type(type);
        if (type == SWIGLU_I8_GROUPED || heads[2] % info.block_length) {
            report_warning("a head of %zu values cannot be %s", heads[2], info.name);
            continue;
        }
        report_table("attention", columns, "Attention, %s: %zu heads on %zu of %zu values",
                     info.name, heads[0], heads[1], heads[2]);
        for (size_t i = 0; i < rows.count; i++)
            all_right &= time_cache(options, type, rows.values[i]);
    }
    return all_right;
}
