#include "infer/way_back.h"

#include "gemm/gemm.h"
#include "gemm/transposed.h"

_Static_assert((size_t)LAYER_TILE_TOKENS <= MOST_TRANSPOSED_TOKENS, "a tile is one product");

/* The tile's tokens on one side of a matrix. They stand for `scale` times their values. */
typedef struct token_rows {
    const float *data;
    size_t stride;
    float scale;
} token_rows;

swiglu_status swiglu_start_way_back(const swiglu_layer *layer, const swiglu_batch *batch,
                                    way_back *w) {
    *w = (way_back){.layer = layer,
                    .batch = batch,
                    .job = {.layer = layer, .skips_down = true},
                    .t = {.jobs = &w->job, .job_count = 1}};
    TRY(batch_team(batch, &w->t.workers));
    w->t.mixed_precision = batch->mixed_precision;
    return swiglu_adopt_adapters(batch, &w->adapters, &w->t);
}

static float *take_tile_rows(arena *space, size_t tokens, size_t width) {
    return take(space, saturating_product(width, tokens * sizeof(float)));
}

/* Recomputing is over before the rest begins, so the two share their memory, unless that
 * would put one's poisoned gaps into the other's arrays. */
void swiglu_lay_out_way_back(arena *space, size_t tokens, way_back *w) {
    const swiglu_layer *layer = w->layer;
    const team *workers = &w->t.workers;
    size_t rank = 0;
    for (role which = GATE; w->job.adapters && which < ROLES; which++)
        rank = max_size(rank, w->adapters.of[which].a.rows);
    /* The gradient of a routing weight reads a projection's input, as an adapter's does. */
    const bool keeps_normalized = layer->norm.weight && (rank || layer->is_projection);
    w->dprojections = take_tile_rows(space, tokens, projections_width(layer));
    arena recomputing = *space;
    swiglu_lay_out_dense_tile(&recomputing, tokens, &w->t);
    if (ARENA_GAP > 0) space->used = recomputing.used;
    w->hidden = take_tile_rows(space, tokens, max_size(layer->matrices[UP].rows, layer->d_in));
    w->dinput = w->hidden;
    w->normalized = take_tile_rows(space, tokens, keeps_normalized ? layer->d_in : 0);
    w->shrunk = take_tile_rows(space, tokens, rank);
    w->dshrunk = take_tile_rows(space, tokens, rank);
    size_t scratch_bytes = swiglu_gemm_scratch_bytes(workers);
    for (role which = GATE; which < ROLES; which++) {
        if (!has_matrix(layer, which)) continue;
        const transposed_product product = {.matrix = &layer->matrices[which],
                                            .tokens = tokens,
                                            .mixed_precision = w->t.mixed_precision};
        scratch_bytes = max_size(scratch_bytes, swiglu_transposed_scratch_bytes(&product, workers));
    }
    w->scratch = take(space, scratch_bytes);
    space->used = max_size(space->used, recomputing.used);
}

/* to (+)= factor * from, with the threads and in the kernels' floating-point mode. */
typedef struct scaled_copy {
    token_rows from;
    float factor;
    float *to;
    size_t width, to_stride;
    bool add;
} scaled_copy;

static void copy_scaled_tokens(void *arg, size_t begin, size_t end) {
    const scaled_copy *c = arg;
    const row_copy rows = {end - begin,
                           c->width,
                           c->from.data + begin * c->from.stride,
                           c->from.stride,
                           c->to + begin * c->to_stride,
                           c->to_stride};
    active_kernels()->scale_rows(&rows, c->factor * c->from.scale, c->add);
}

static void copy_scaled(const way_back *w, scaled_copy c) {
    swiglu_run_ranges(&w->t.workers, w->t.tokens, VALUES_PER_CLAIM / c.width, copy_scaled_tokens,
                      &c);
}

/* c is dense. */
static void adapter_gemm(const way_back *w, size_t m, size_t n, size_t k, factor a, factor b,
                         float *c, bool add) {
    swiglu_builtin_gemm(
        &(matrix_product){
            .m = m, .n = n, .k = k, .a = a, .b = b, .c = c, .c_stride = n, .add = add},
        &w->t.workers, w->scratch);
}

/* to = the adapter's scale * from * one of its two matrices. */
static void shrink_tokens(const way_back *w, const low_rank *adapter, token_rows from, size_t width,
                          factor matrix, float *to) {
    const size_t rank = adapter->a.rows;
    adapter_gemm(w, w->t.tokens, rank, width, (factor){from.data, from.stride, false}, matrix, to,
                 false);
    copy_scaled(w, (scaled_copy){{to, rank, from.scale}, adapter->scale, to, rank, rank, false});
}

/* din (+)= dout (W + scale B A), unless din is null. Leaves scale dout B in w->dshrunk. */
static void back_through_matrix(const way_back *w, role which, token_rows dout, float *din,
                                bool add) {
    const operand *matrix = &w->layer->matrices[which];
    const low_rank *adapter = adapter_of(&w->job, which);
    if (din)
        swiglu_multiply_transposed(&(transposed_product){.matrix = matrix,
                                                         .tokens = w->t.tokens,
                                                         .from = dout.data,
                                                         .from_stride = dout.stride,
                                                         .to = din,
                                                         .scale = dout.scale,
                                                         .add = add,
                                                         .mixed_precision = w->t.mixed_precision},
                                   &w->t.workers, w->scratch);
    if (!adapter) return;
    const size_t rank = adapter->a.rows;
    shrink_tokens(w, adapter, dout, matrix->rows, (factor){adapter->b, rank, true}, w->dshrunk);
    if (din)
        adapter_gemm(w, w->t.tokens, matrix->depth, rank, (factor){w->dshrunk, rank, false},
                     (factor){adapter->a.view.data, matrix->depth, true}, din, true);
}

/* After back_through_matrix: dA = (scale dout B)' in, and dB = dout' (scale in A'). */
static void find_adapter_gradients(const way_back *w, role which, token_rows in, token_rows dout) {
    const operand *matrix = &w->layer->matrices[which];
    const low_rank *adapter = adapter_of(&w->job, which);
    if (!adapter) return;
    const swiglu_adapter_grads d = adapter_grads_for(w->layer, &w->grads, which);
    const size_t rank = adapter->a.rows;
    const bool add = w->grads.accumulate || w->t.first > 0;
    if (d.a)
        adapter_gemm(w, rank, matrix->depth, w->t.tokens, (factor){w->dshrunk, rank, true},
                     (factor){in.data, in.stride, true}, d.a, add);
    if (!d.b) return;
    shrink_tokens(w, adapter, (token_rows){in.data, in.stride, dout.scale}, matrix->depth,
                  (factor){adapter->a.view.data, matrix->depth, false}, w->shrunk);
    adapter_gemm(w, matrix->rows, rank, w->t.tokens, (factor){dout.data, dout.stride, true},
                 (factor){w->shrunk, rank, true}, d.b, add);
}

static bool wants_adapter_gradient(const way_back *w, role which) {
    const swiglu_adapter_grads d = adapter_grads_for(w->layer, &w->grads, which);
    return d.a || d.b;
}

static bool reaches_below_activation(const way_back *w) {
    return w->grads.dx || wants_adapter_gradient(w, GATE) || wants_adapter_gradient(w, UP);
}

bool swiglu_wants_a_gradient(const way_back *w) {
    return reaches_below_activation(w) || wants_adapter_gradient(w, DOWN) || w->routed.dweights;
}

/* One token's gate and up values from `unit` on, as the gating kernels take them. */
static gate_span projections_of_token(const way_back *w, size_t token, size_t unit) {
    const size_t units = w->layer->matrices[UP].rows;
    const float *first = w->t.projections + token * projections_width(w->layer) + unit;
    return (gate_span){
        .n = units - unit, .gate = first, .up = has_matrix(w->layer, GATE) ? first + units : NULL};
}

/* An expert's last matrix, after back_through_matrix. */
typedef struct weighing {
    const way_back *w;
    token_rows in; /* without data if they are hidden values, which are not stored yet */
    token_rows dy;
    float *din; /* dense, or null if nothing needs it */
} weighing;

/* dy . y, with no need for y: that is W in + bias, and din is dy W. */
static float routing_weight_gradient(const weighing *job, size_t token) {
    const kernels *k = active_kernels();
    const operand *down = &job->w->layer->matrices[DOWN];
    const float *dy = job->dy.data + token * job->dy.stride;
    float values[SLICE];
    float through_matrix = 0;
    float through_bias = 0;
    for (size_t first = 0; first < down->depth; first += SLICE) {
        const size_t n = min_size(SLICE, down->depth - first);
        const float *in = job->in.data ? job->in.data + token * job->in.stride + first : values;
        if (!job->in.data) {
            gate_span span = projections_of_token(job->w, token, first);
            span.n = n;
            span.hidden = values;
            k->gate(&job->w->layer->act, &span);
        }
        through_matrix += k->dot(n, in, job->din + token * down->depth + first, NULL);
    }
    for (size_t first = 0; down->view.bias && first < down->rows; first += SLICE) {
        const size_t n = min_size(SLICE, down->rows - first);
        for (size_t i = 0; i < n; i++)
            values[i] = down->view.bias[(first + i) * down->view.bias_stride];
        through_bias += k->dot(n, values, dy + first, NULL);
    }
    return through_matrix + job->dy.scale * through_bias;
}

static void weigh_row(float *row, size_t width, float weight) {
    active_kernels()->scale_rows(&(row_copy){.rows = 1, .width = width, .from = row, .to = row},
                                 weight, false);
}

static void weigh_tokens(void *arg, size_t begin, size_t end) {
    const weighing *job = arg;
    const way_back *w = job->w;
    const expert_tokens *routed = &w->routed;
    const operand *down = &w->layer->matrices[DOWN];
    const low_rank *adapter = adapter_of(&w->job, DOWN);
    for (size_t token = begin; token < end; token++) {
        if (routed->dweights) routed->dweights[token] = routing_weight_gradient(job, token);
        if (!routed->weights) continue;
        const float weight = routed->weights[token];
        if (job->din) weigh_row(job->din + token * down->depth, down->depth, weight);
        if (!adapter) continue;
        weigh_row(w->dshrunk + token * adapter->a.rows, adapter->a.rows, weight);
        weigh_row(routed->dy + token * down->rows, down->rows, weight);
    }
}

/* An expert's dy goes through its last matrix unweighted, or a small weight would lose its own
 * gradient. This finds that gradient, and then applies the weights to all that came of dy. */
static void apply_routing_weights(weighing job) {
    const way_back *w = job.w;
    if (!w->routed.dy) return;
    swiglu_run_ranges(&w->t.workers, w->t.tokens, VALUES_PER_CLAIM / w->layer->matrices[DOWN].depth,
                      weigh_tokens, &job);
}

/* Gives the hidden values and, if they are wanted, the projections' gradients. */
static void back_through_activation(void *arg, size_t begin, size_t end) {
    const way_back *w = arg;
    const size_t units = w->layer->matrices[UP].rows;
    const size_t width = projections_width(w->layer);
    const kernels *k = active_kernels();
    for (size_t token = begin; token < end; token++) {
        gate_span span = projections_of_token(w, token, 0);
        span.dhidden = span.hidden = w->hidden + token * units;
        span.dgate = w->dprojections + token * width;
        if (span.up) span.dup = span.dgate + units;
        (reaches_below_activation(w) ? k->gate_backward : k->gate)(&w->layer->act, &span);
    }
}

/* From dy to w->dprojections. */
static void back_to_projections(way_back *w, token_rows dy) {
    const size_t units = w->layer->matrices[UP].rows;
    w->t.projections = saved_projections(w->batch, &w->t);
    if (!w->t.projections) {
        w->t.projections = w->dprojections;
        swiglu_prepare_inputs(&w->t);
        swiglu_compute_projections(&w->t);
    }
    if (has_matrix(w->layer, DOWN)) {
        float *dhidden = reaches_below_activation(w) || w->routed.dweights ? w->hidden : NULL;
        back_through_matrix(w, DOWN, dy, dhidden, false);
        apply_routing_weights((weighing){.w = w, .dy = dy, .din = dhidden});
    } else {
        copy_scaled(w, (scaled_copy){dy, 1, w->hidden, units, units, false});
    }
    swiglu_run_ranges(&w->t.workers, w->t.tokens, VALUES_PER_CLAIM / units, back_through_activation,
                      w);
    find_adapter_gradients(w, DOWN, (token_rows){w->hidden, units, 1}, dy);
}

/* The tile's x as a batch for the norm, whose calls then have nothing left to refuse. */
static swiglu_batch tile_as_batch(const way_back *w) {
    return (swiglu_batch){.tokens = w->t.tokens,
                          .x = w->t.x + w->t.first * w->t.x_stride,
                          .x_stride = w->t.x_stride,
                          .y = w->normalized,
                          .threads = w->batch->threads,
                          .parallel_for = w->batch->parallel_for,
                          .pool = w->batch->pool};
}

/* Through the matrices from `first` to `last`, which read x, and whose outputs' gradients lie side
 * by side in `dout`. */
static void back_to_input(const way_back *w, role first, role last, token_rows dout) {
    const swiglu_layer *layer = w->layer;
    const swiglu_batch tile = tile_as_batch(w);
    token_rows in = {tile.x, tile.x_stride, 1};
    const bool weighs = first == DOWN && w->routed.dweights;
    float *dinput = w->grads.dx || weighs ? w->dinput : NULL;
    if (layer->norm.weight && (weighs || adapter_of(&w->job, first) || adapter_of(&w->job, last))) {
        (void)swiglu_rmsnorm(layer->d_in, &layer->norm, &tile);
        in = (token_rows){w->normalized, layer->d_in, 1};
    }
    for (role which = first; which <= last; which++) {
        back_through_matrix(w, which, dout, dinput, which > first);
        if (which == DOWN)
            apply_routing_weights((weighing){.w = w, .in = in, .dy = dout, .din = dinput});
        find_adapter_gradients(w, which, in, dout);
        dout.data += layer->matrices[which].rows;
    }
}

static void write_tile_dx(const way_back *w) {
    const swiglu_batch tile = tile_as_batch(w);
    const size_t width = w->layer->d_in;
    float *dx = w->grads.dx + w->t.first * tile.x_stride;
    const bool add = w->grads.accumulate_dx;
    if (w->layer->norm.weight)
        (void)swiglu_rmsnorm_backward(
            width, &w->layer->norm, &tile,
            &(swiglu_norm_grads){.dy = w->dinput, .dx = dx, .accumulate_dx = add});
    else
        copy_scaled(w, (scaled_copy){{w->dinput, width, 1}, 1, dx, width, tile.x_stride, add});
}

void swiglu_back_through_tile(way_back *w, arena workspace) {
    const swiglu_layer *layer = w->layer;
    const token_rows dy = {w->grads.dy + w->t.first * w->dy_stride, w->dy_stride, w->t.scale};
    swiglu_lay_out_way_back(&workspace, w->t.tokens, w);
    if (has_matrix(layer, UP)) {
        back_to_projections(w, dy);
        if (!reaches_below_activation(w)) return;
        back_to_input(w, has_matrix(layer, GATE) ? GATE : UP, UP,
                      (token_rows){w->dprojections, projections_width(layer), 1});
    } else {
        back_to_input(w, DOWN, DOWN, dy);
    }
    if (w->grads.dx) write_tile_dx(w);
}

swiglu_status swiglu_check_backward_batch(const swiglu_batch *batch, const swiglu_layer *layer,
                                          const swiglu_layer_grads *grads, array_list *arrays,
                                          token_tile *t) {
    TRY(swiglu_check_batch_input(batch, layer->d_in, READ, arrays, t));
    TRY(swiglu_check_array(
        arrays, floats("dy", grads->dy, batch->tokens, layer->d_out, batch->y_stride, IN_PLACE)));
    return swiglu_check_array(arrays, floats("dx", grads->dx, batch->tokens, layer->d_in,
                                             t->x_stride, WRITTEN | OPTIONAL | IN_PLACE));
}
