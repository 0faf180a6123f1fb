/* Checking a call of attention, and giving it memory. */
#include "attend/job.h"
#include "formats/matrix.h"
#include "ops/config.h"

enum { WIDEST_HEAD = 8192, MOST_HEADS = 1 << 16 };

static swiglu_status check_at_most(const char *name, size_t value, size_t limit) {
    return value <= limit ? SWIGLU_OK
                          : FAIL(SWIGLU_ERROR_TOO_LARGE, "%s is %zu, but the limit is %zu", name,
                                 value, limit);
}

static swiglu_status check_heads(const swiglu_attention *given, const swiglu_batch *batch,
                                 attention_job *job) {
    REQUIRE(given, "attention");
    *job = (attention_job){.given = *given};
    TRY(batch_team(batch, &job->workers));
    TRY(swiglu_check_no_inference_fields(batch, "attention"));
    TRY(swiglu_check_no_training_fields(batch, "attention"));
    swiglu_attention *a = &job->given;
    a->cache_heads = or_default(a->cache_heads, a->heads);
    a->value_width = or_default(a->value_width, a->key_width);
    TRY(check_dimension("attention.heads", a->heads));
    TRY(check_dimension("attention.key_width", a->key_width));
    TRY(check_at_most("attention.heads", a->heads, MOST_HEADS));
    TRY(check_at_most("attention.key_width", a->key_width, WIDEST_HEAD));
    TRY(check_at_most("attention.value_width", a->value_width, WIDEST_HEAD));
    if (a->heads % a->cache_heads)
        return BAD_ARGUMENT("attention.cache_heads is %zu, which does not divide its %zu heads",
                            a->cache_heads, a->heads);
    job->tokens = batch->tokens;
    job->group = a->heads / a->cache_heads;
    job->sides[KEYS].width = a->key_width;
    job->sides[VALUES].width = a->value_width;
    return SWIGLU_OK;
}

static void lay_out_attention(arena *space, attention_job *job) {
    if (!job->tokens) return;
    arena one = {0};
    swiglu_take_attention_scratch(&one, job);
    job->scratch_stride = one.used;
    job->scratch = take(space, saturating_product(one.used, job->workers.size));
    const size_t queries = saturating_product(job->tokens, job->given.heads * MOST_SPLITS);
    const size_t results = min_size(queries, MOST_SPLIT_QUERIES);
    job->results = take(space, results * sizeof *job->results);
    job->result_sums = take(space, results * job->sides[VALUES].width * sizeof(float));
}

static swiglu_status count_attention_bytes(attention_job *job, size_t *bytes) {
    arena counted = {0};
    lay_out_attention(&counted, job);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

swiglu_status swiglu_attend_workspace_bytes(const swiglu_attention *attention,
                                            const swiglu_batch *batch, size_t *bytes) {
    attention_job job;
    TRY(check_heads(attention, batch, &job));
    REQUIRE(bytes, "bytes");
    return count_attention_bytes(&job, bytes);
}

static swiglu_status check_bare_view(const char *name, const swiglu_matrix *view) {
    const char *field = view->bias || view->bias_stride                           ? "bias"
                        : view->scales || view->scales_stride || view->group_size ? "scales"
                        : view->transposed                                        ? "transposed"
                        : is_set(view->scale)                                     ? "scale"
                        : view->packed                                            ? "packed"
                                                                                  : NULL;
    if (field) return BAD_ARGUMENT("%s.%s is set, but means nothing to attention", name, field);
    if (view->type == SWIGLU_I8_GROUPED)
        return BAD_ARGUMENT("%s is I8_GROUPED, but must have one of GGUF's types", name);
    return swiglu_check_type(name, view->type);
}

/* The heads may interleave in any way, so all that lies between the first byte and the last counts
 * as read. */
static swiglu_status check_side(const char *name, const swiglu_matrix *view, size_t head_stride,
                                size_t heads, size_t rows, array_list *arrays, cache_side *side) {
    TRY(check_bare_view(name, view));
    const format f = format_of(view->type);
    if (side->width % f.block_length)
        return BAD_ARGUMENT("a head of %s has %zu values, but %s needs a multiple of %zu", name,
                            side->width, f.name, f.block_length);
    side->data = view->data;
    side->type = view->type;
    side->head_bytes = source_bytes(&f, side->width);
    side->head_stride = or_default(head_stride, side->head_bytes);
    const size_t dense_row = head_stride ? side->head_bytes : heads * side->head_bytes;
    side->row_stride = or_default(view->row_stride_bytes, dense_row);
    if (side->head_stride < side->head_bytes)
        return BAD_ARGUMENT("the head stride of %s is %zu, but a head takes %zu bytes", name,
                            head_stride, side->head_bytes);
    if (side->row_stride < dense_row)
        return BAD_ARGUMENT("%s.row_stride_bytes is %zu, but a row takes %zu", name,
                            side->row_stride, dense_row);
    const size_t last_row = saturating_product(rows - 1, side->row_stride),
                 last_head = saturating_product(heads - 1, side->head_stride);
    const size_t bytes =
        rows ? saturating_sum(saturating_sum(last_row, last_head), side->head_bytes) : 0;
    TRY(swiglu_check_size(name, bytes));
    return swiglu_check_array(arrays, raw_bytes(name, view->data, bytes, READ));
}

static swiglu_status check_cache(attention_job *job, array_list *arrays) {
    const swiglu_attention *a = &job->given;
    TRY(swiglu_check_array(arrays, (array){.name = "attention.row_indices",
                                           .data = a->row_indices,
                                           .rows = 1,
                                           .width = a->rows,
                                           .element_bytes = sizeof(int32_t),
                                           .use = OPTIONAL}));
    int32_t last = -1;
    for (size_t i = 0; a->row_indices && i < a->rows; i++)
        last = a->row_indices[i] > last ? a->row_indices[i] : last;
    const size_t stored = a->row_indices ? (size_t)last + 1 : a->rows;
    TRY(check_side("attention.keys", &a->keys, a->key_head_stride_bytes, a->cache_heads, stored,
                   arrays, &job->sides[KEYS]));
    return check_side("attention.values", &a->values, a->value_head_stride_bytes, a->cache_heads,
                      stored, arrays, &job->sides[VALUES]);
}

static swiglu_status check_mask(attention_job *job, array_list *arrays) {
    swiglu_matrix *mask = &job->given.mask;
    TRY(check_bare_view("attention.mask", mask));
    if (mask->type != SWIGLU_F32 && mask->type != SWIGLU_F16 && mask->type != SWIGLU_BF16)
        return BAD_ARGUMENT("attention.mask is %s, but must be F32, F16 or BF16",
                            format_of(mask->type).name);
    if (!job->tokens || !job->given.rows || (!mask->data && !mask->type && !mask->row_stride_bytes))
        return SWIGLU_OK;
    return swiglu_check_matrix(arrays, MATRIX_NAMES("attention.mask"), mask, job->tokens,
                               job->given.rows, mask);
}

static swiglu_status check_scoring(swiglu_attention *a, array_list *arrays) {
    TRY(check_unset(a->window && !a->causal, "attention.window", "attention that is not causal"));
    TRY(check_finite("attention.scale", a->scale));
    if (is_set(a->soft_cap) && !(isnormal(a->soft_cap) && a->soft_cap > 0))
        return BAD_ARGUMENT(
            "attention.soft_cap is %g, but must be positive and finite, or 0 for none",
            (double)a->soft_cap);
    /* So high a cap changes no weight, and dividing by it would flush small scores to zero. */
    if (a->soft_cap > 0x1p100F) a->soft_cap = 0;
    return swiglu_check_array(arrays,
                              floats("attention.sinks", a->sinks, 1, a->heads, 0, OPTIONAL));
}

static swiglu_status check_queries_and_outputs(const swiglu_batch *batch, attention_job *job,
                                               array_list *arrays) {
    const size_t x_width = job->given.heads * job->given.key_width,
                 y_width = job->given.heads * job->given.value_width;
    job->x = batch->x;
    job->y = batch->y;
    job->x_stride = or_default(batch->x_stride, x_width);
    job->y_stride = or_default(batch->y_stride, y_width);
    TRY(swiglu_check_array(
        arrays, floats("x", batch->x, batch->tokens, x_width, batch->x_stride, IN_PLACE)));
    return swiglu_check_array(
        arrays, floats("y", batch->y, batch->tokens, y_width, batch->y_stride, WRITTEN | IN_PLACE));
}

swiglu_status swiglu_attend(const swiglu_attention *attention, const swiglu_batch *batch) {
    attention_job job;
    size_t bytes;
    array_list arrays;
    arrays.count = 0;
    TRY(check_heads(attention, batch, &job));
    TRY(check_queries_and_outputs(batch, &job, &arrays));
    TRY(check_cache(&job, &arrays));
    TRY(check_mask(&job, &arrays));
    TRY(check_scoring(&job.given, &arrays));
    TRY(count_attention_bytes(&job, &bytes));
    TRY(swiglu_check_buffer(&arrays, "workspace", batch->workspace, batch->workspace_bytes, bytes,
                            WRITTEN));
    if (!job.tokens) return SWIGLU_OK;

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    lay_out_attention(&workspace, &job);
    swiglu_plan_attention(&job);
    swiglu_run_attention(&job);
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}
