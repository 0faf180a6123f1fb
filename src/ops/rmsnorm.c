/* RMSNorm, forward and backward. */
#include "ops/config.h"
#include "ops/norm.h"

/* Tokens whose inverse RMS is kept on the stack at once. */
enum { GROUP = 512 };

typedef struct norm_job {
    size_t width;
    swiglu_norm norm;
    swiglu_batch batch; /* with its strides filled in */
    team workers;
    swiglu_norm_grads grads;
    size_t first, count; /* the group's tokens */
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

/* By columns, so that each sum takes its tokens in order whatever the team. */
static void add_weight_gradient(void *arg, size_t begin, size_t end) {
    const norm_job *job = arg;
    for (size_t token = 0; token < job->count; token++)
        active_kernels()->scale_product(
            end - begin,
            (const float *[]){x_of(job, token) + begin, dy_of(job, token) + begin, NULL},
            job->inverses[token], 0, job->grads.weight + begin, true);
}

/* dx = r weight dy - x r^3 mean(weight dy x), where r is the inverse RMS. */
static void find_input_gradient(void *arg, size_t begin, size_t end) {
    const norm_job *job = arg;
    const kernels *k = active_kernels();
    for (size_t token = begin; token < end; token++) {
        const float *x = x_of(job, token);
        const float *dy = dy_of(job, token);
        const float r = job->inverses[token];
        const float mean = k->dot(job->width, dy, x, job->norm.weight) / (float)job->width;
        k->scale_product(
            job->width, (const float *[]){dy, job->norm.weight, x}, r, -mean * r * r * r,
            job->grads.dx + (job->first + token) * job->batch.x_stride, job->grads.accumulate_dx);
    }
}

swiglu_status swiglu_rmsnorm_backward(size_t width, const swiglu_norm *norm,
                                      const swiglu_batch *batch, const swiglu_norm_grads *grads) {
    float inverses[GROUP];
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
    for (; job.first < tokens; job.first += GROUP) {
        job.count = min_size(GROUP, tokens - job.first);
        const size_t columns = round_up(VALUES_PER_CLAIM / job.count, CACHE_LINE);
        swiglu_run_ranges(&job.workers, job.count, VALUES_PER_CLAIM / width, find_inverses, &job);
        if (grads->weight)
            swiglu_run_ranges(&job.workers, width, columns, add_weight_gradient, &job);
        if (grads->dx)
            swiglu_run_ranges(&job.workers, job.count, VALUES_PER_CLAIM / width,
                              find_input_gradient, &job);
    }
    return SWIGLU_OK;
}
