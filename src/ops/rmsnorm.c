/* RMSNorm, forward and backward. */
#include "base/column_sums.h"
#include "ops/config.h"
#include "ops/norm.h"

/* Tokens whose inverse RMS is kept on the stack at once. */
enum { NORM_TILE = 512 };

/* The stack holds the weight gradient's carries up to this width. A wider one is rounded once for
 * each tile of tokens. */
enum { WIDEST_CARRIED_NORM = 4096 };

typedef struct norm_job {
    size_t width;
    swiglu_norm norm;
    swiglu_batch batch; /* with its strides filled in */
    team workers;
    swiglu_norm_grads grads;
    size_t first, count; /* the tile's tokens */
    float *inverses;
} norm_job;

static swiglu_status check(size_t width, const swiglu_norm *norm, const swiglu_batch *batch,
                           unsigned x_use, array_list *arrays, norm_job *job) {
    TRY(check_dimension("width", width));
    REQUIRE(norm, "norm");
    TRY(batch_team(batch, &job->workers));
    TRY(swiglu_check_no_inference_fields(batch, "RMSNorm"));
    TRY(swiglu_check_no_training_fields(batch, "RMSNorm"));
    TRY(check_unset(batch->workspace || batch->workspace_bytes, "batch.workspace", "RMSNorm"));
    TRY(swiglu_check_epsilon(norm->epsilon, &job->norm.epsilon));
    job->width = width;
    job->norm.weight = norm->weight;
    job->batch = *batch;
    job->batch.x_stride = or_default(batch->x_stride, width);
    job->batch.y_stride = or_default(batch->y_stride, width);
    arrays->count = 0;
    TRY(swiglu_check_array(arrays, floats("norm.weight", norm->weight, 1, width, 0, READ)));
    return swiglu_check_array(arrays,
                              floats("x", batch->x, batch->tokens, width, batch->x_stride, x_use));
}

static const float *x_of(const norm_job *job, size_t token) {
    return job->batch.x + (job->first + token) * job->batch.x_stride;
}

static const float *dy_of(const norm_job *job, size_t token) {
    return job->grads.dy + (job->first + token) * job->batch.y_stride;
}

static void normalize_tokens(void *arg, size_t begin, size_t end) {
    const norm_job *job = arg;
    for (size_t token = begin; token < end; token++) {
        const float *x = x_of(job, token);
        normalize(job->width, x, inverse_rms(job->width, x, job->norm.epsilon), job->norm.weight,
                  job->batch.y + token * job->batch.y_stride);
    }
}

swiglu_status swiglu_rmsnorm(size_t width, const swiglu_norm *norm, const swiglu_batch *batch) {
    norm_job job = {0};
    array_list arrays;
    TRY(check(width, norm, batch, IN_PLACE, &arrays, &job));
    TRY(swiglu_check_array(
        &arrays, floats("y", batch->y, batch->tokens, width, batch->y_stride, WRITTEN | IN_PLACE)));
    swiglu_run_ranges(&job.workers, batch->tokens, VALUES_PER_CLAIM / width, normalize_tokens,
                      &job);
    return SWIGLU_OK;
}

static void find_inverses(void *arg, size_t begin, size_t end) {
    const norm_job *job = arg;
    for (size_t token = begin; token < end; token++)
        job->inverses[token] = inverse_rms(job->width, x_of(job, token), job->norm.epsilon);
}

static void add_weight_gradient(const void *arg, sum_block block, float *sums) {
    const norm_job *job = arg;
    for (size_t token = block.first_row; token < block.first_row + block.rows; token++)
        multiply_normalized(block.columns, x_of(job, token) + block.first_column,
                            job->inverses[token], dy_of(job, token) + block.first_column, sums,
                            true);
}

static bool all_zeros(size_t n, const float *values) {
    uint32_t bits = 0;
    for (size_t i = 0; i < n; i++) bits |= bits_of(values[i]);
    return !is_set(float_of(bits));
}

static void input_gradient_in_doubles(const norm_job *job, size_t token, float *dx) {
    const float *x = x_of(job, token);
    const float *dy = dy_of(job, token);
    const float *weight = job->norm.weight;
    const double r = widen_inverse_rms(job->inverses[token]);
    double sum = 0;
    for (size_t i = 0; i < job->width; i++) sum += (double)weight[i] * dy[i] * x[i];
    const double shift = -sum / (double)job->width * r * r * r;
    for (size_t i = 0; i < job->width; i++)
        dx[i] =
            (float)(r * weight[i] * dy[i] + shift * x[i] + (job->grads.accumulate_dx ? dx[i] : 0));
}

/* dx = r weight dy - x r^3 mean(weight dy x), where r is the inverse RMS. */
static void find_input_gradient(void *arg, size_t begin, size_t end) {
    const norm_job *job = arg;
    const kernels *k = active_kernels();
    for (size_t token = begin; token < end; token++) {
        const float *x = x_of(job, token);
        const float *dy = dy_of(job, token);
        float *dx = job->grads.dx + (job->first + token) * job->batch.x_stride;
        const float r = job->inverses[token];
        const float mean = k->dot(job->width, dy, x, job->norm.weight) / (float)job->width;
        const float shift = -mean * r * r * r;
        /* The cube leaves f32's range long before the squares do. Masked tokens stay quick. */
        const bool sound = isnormal(shift) && fabsf(mean) >= LEAST_SOUND_MEAN;
        if (r < 0 || !(sound || all_zeros(job->width, dy)))
            input_gradient_in_doubles(job, token, dx);
        else
            k->scale_product(job->width, (const float *[]){dy, job->norm.weight, x}, r, shift, dx,
                             job->grads.accumulate_dx);
    }
}

static void go_back_by_tiles(norm_job *job, float *carries) {
    const size_t grain = VALUES_PER_CLAIM / job->width;
    for (; job->first < job->batch.tokens; job->first += NORM_TILE) {
        job->count = min_size(NORM_TILE, job->batch.tokens - job->first);
        swiglu_run_ranges(&job->workers, job->count, grain, find_inverses, job);
        if (job->grads.weight)
            swiglu_add_column_sums(&job->workers,
                                   &(column_sums){job->count, job->width, add_weight_gradient, job,
                                                  job->grads.weight, carries});
        if (job->grads.dx)
            swiglu_run_ranges(&job->workers, job->count, grain, find_input_gradient, job);
    }
}

/* Not inlined, so that only a long batch takes this much stack. */
__attribute__((noinline)) static void go_back_with_carries(norm_job *job) {
    float carries[WIDEST_CARRIED_NORM] = {0};
    go_back_by_tiles(job, carries);
}

swiglu_status swiglu_rmsnorm_backward(size_t width, const swiglu_norm *norm,
                                      const swiglu_batch *batch, const swiglu_norm_grads *grads) {
    float inverses[NORM_TILE];
    norm_job job = {.inverses = inverses};
    array_list arrays;
    TRY(check(width, norm, batch, READ, &arrays, &job));
    REQUIRE(grads, "grads");
    const size_t tokens = batch->tokens;
    TRY(swiglu_check_array(&arrays,
                           floats("dy", grads->dy, tokens, width, batch->y_stride, IN_PLACE)));
    TRY(swiglu_check_array(&arrays, floats("dx", grads->dx, tokens, width, batch->x_stride,
                                           WRITTEN | OPTIONAL | IN_PLACE)));
    TRY(swiglu_check_array(&arrays,
                           floats("grads.weight", grads->weight, 1, width, 0, WRITTEN | OPTIONAL)));

    job.grads = *grads;
    if (grads->weight && !grads->accumulate) memset(grads->weight, 0, width * sizeof(float));
    if (tokens > NORM_TILE && width <= WIDEST_CARRIED_NORM)
        go_back_with_carries(&job);
    else
        go_back_by_tiles(&job, NULL);
    return SWIGLU_OK;
}
