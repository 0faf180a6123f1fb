#include "train/pass.h"

#include "base/fp_mode.h"

/* Hidden units whose steps run back to back, while they are in the L1 cache. */
enum { CHUNK = 512 };

/* Where some hidden units lie in a token's row: in one stretch, or in the gate's and the up's. */
typedef struct chunk {
    size_t units;
    size_t stretches, length;
    size_t starts[2];
} chunk;

static chunk chunk_at(const network *net, size_t unit, size_t end) {
    const size_t n = min_size(CHUNK, end - unit);
    const size_t second = net->shape.d_hidden + unit;
    if (!net->shape.has_gate) return (chunk){n, 1, n, {unit}};
    if (net->layout == SWIGLU_INTERLEAVED) return (chunk){n, 1, 2 * n, {2 * unit}};
    if (net->layout == SWIGLU_UP_FIRST) return (chunk){n, 2, n, {second, unit}};
    return (chunk){n, 2, n, {unit, second}};
}

/* The bias of a column of the row. Makes the column an index into it. */
static const parameter *bias_of(const network *net, size_t *column) {
    if (*column < net->projections[0].rows) return &net->projections[0].bias;
    *column -= net->projections[0].rows;
    return &net->projections[1].bias;
}

static void add_stretch(size_t n, const float *from, float *to) {
    active_kernels()->scale_rows(&(row_copy){1, n, from, 0, to, 0}, 1, true);
}

/* Adds the biases if they are due, and finds the gate and up values, untangling them if need be. */
static gate_span open_chunk(const pass *p, size_t token, chunk c, float untangled[2][CHUNK]) {
    float *row = p->rows + token * p->net->row_width;
    for (size_t i = 0; p->fresh && i < c.stretches; i++) {
        size_t index = c.starts[i];
        const float *bias = bias_of(p->net, &index)->values;
        if (bias) add_stretch(c.length, bias + index, row + c.starts[i]);
    }
    const float *first = row + c.starts[0];
    if (c.length == c.units)
        return (gate_span){
            .n = c.units, .gate = first, .up = c.stretches == 2 ? row + c.starts[1] : NULL};
    for (size_t i = 0; i < c.units; i++) {
        untangled[0][i] = first[2 * i];
        untangled[1][i] = first[2 * i + 1];
    }
    return (gate_span){.n = c.units, .gate = untangled[0], .up = untangled[1]};
}

static void forward_token(const pass *p, size_t token, tallies *monitor) {
    const kernels *k = active_kernels();
    const shape *s = &p->net->shape;
    for (size_t unit = 0; unit < s->d_hidden; unit += CHUNK) {
        _Alignas(CACHE_LINE) float untangled[2][CHUNK];
        _Alignas(CACHE_LINE) float activated[CHUNK];
        gate_span span = open_chunk(p, token, chunk_at(p->net, unit, s->d_hidden), untangled);
        span.hidden = p->hidden + token * p->hidden_stride + unit;
        span.activated = monitor ? activated : NULL;
        k->gate(&s->act, &span);
        if (!monitor) continue;
        k->count_magnitudes(span.n, span.up ? activated : span.hidden, p->threshold,
                            &monitor->gate);
        k->count_magnitudes(span.n, span.hidden, p->threshold, &monitor->hidden);
    }
}

typedef struct forward_job {
    const pass *p;
    size_t grain;
} forward_job;

static void forward_tokens(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    const forward_job *job = arg;
    const pass *p = job->p;
    const size_t end = min_size(now.end * job->grain, p->tokens);
    for (size_t token = now.begin * job->grain; token < end; token++)
        forward_token(p, token, p->monitor ? &p->monitor[task] : NULL);
}

void swiglu_forward_pass(const pass *p, const team *workers) {
    forward_job job = {.p = p, .grain = pieces(VALUES_PER_CLAIM, p->net->shape.d_hidden)};
    const work_list work = {.items = pieces(p->tokens, job.grain), .most_tasks = SIZE_MAX};
    swiglu_share_out(workers, work, forward_tokens, &job);
}

static void backward_chunk(const pass *p, size_t token, size_t unit, chunk c) {
    _Alignas(CACHE_LINE) float untangled[2][CHUNK];
    float *drow = p->drows + token * p->net->row_width;
    const bool tangled = c.length != c.units;
    gate_span span = open_chunk(p, token, c, untangled);
    span.hidden = p->hidden ? p->hidden + token * p->hidden_stride + unit : NULL;
    span.dhidden = p->dhidden + token * p->dhidden_stride + unit;
    span.dgate = tangled ? untangled[0] : drow + c.starts[0];
    span.dup = tangled ? untangled[1] : drow + c.starts[1];
    active_kernels()->gate_backward(&p->net->shape.act, &span);
    for (size_t i = 0; tangled && i < c.units; i++) {
        drow[c.starts[0] + 2 * i] = untangled[0][i];
        drow[c.starts[0] + 2 * i + 1] = untangled[1][i];
    }
}

static void backward_tokens(void *arg, size_t begin, size_t end) {
    const pass *p = arg;
    const size_t units = p->net->shape.d_hidden;
    for (size_t token = begin; token < end; token++)
        for (size_t unit = 0; unit < units; unit += CHUNK)
            backward_chunk(p, token, unit, chunk_at(p->net, unit, units));
}

void swiglu_backward_pass(const pass *p, const team *workers) {
    swiglu_run_ranges(workers, p->tokens, VALUES_PER_CLAIM / p->net->shape.d_hidden,
                      backward_tokens, (void *)p);
}

void swiglu_add_rows(row_copy rows) {
    const fp_mode callers = fp_enter(FP_FLUSH);
    active_kernels()->scale_rows(&rows, 1, true);
    fp_restore(callers);
}
