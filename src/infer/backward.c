/* Backward through a layer's frozen weights and its adapters, a tile of tokens at a time. */
#include "gemm/gemm.h"
#include "gemm/transposed.h"
#include "infer/adapters.h"
#include "infer/batch.h"

_Static_assert((size_t)LAYER_TILE_TOKENS <= MOST_TRANSPOSED_TOKENS, "a tile is one product");

/* The tile's tokens on one side of a matrix. They stand for `scale` times their values. */
typedef struct token_rows {
    const float *data;
    size_t stride;
    float scale;
} token_rows;

typedef struct way_back {
    const swiglu_layer *layer;
    const swiglu_batch *batch;
    swiglu_layer_grads grads;
    size_t dy_stride;
    token_tile t; /* as forward has it, to recompute the projections */

    /* In the workspace, each for one tile. */
    float *dprojections; /* recomputed projections lie here first */
    float *hidden;       /* dhidden lies here first */
    float *dinput; /* the gradient of x after the norm, which then takes the hidden values' place */
    float *normalized;
    float *shrunk, *dshrunk; /* between one adapter's A and B */
    void *scratch;           /* for either kind of product */
} way_back;

static float *take_tile_rows(arena *space, size_t tokens, size_t width) {
    return take(space, saturating_product(width, tokens * sizeof(float)));
}

/* Recomputing is over before the rest begins, so the two share their memory, unless that
 * would put one's poisoned gaps into the other's arrays. */
static void lay_out_way_back(arena *space, size_t tokens, way_back *w) {
    const swiglu_layer *layer = w->layer;
    const team *workers = &w->t.workers;
    size_t rank = 0;
    for (role which = GATE; w->t.adapters && which < ROLES; which++)
        rank = max_size(rank, w->t.adapters->of[which].a.rows);
    w->dprojections = take_tile_rows(space, tokens, projections_width(layer));
    arena recomputing = *space;
    swiglu_lay_out_dense_tile(&recomputing, tokens, &w->t);
    if (ARENA_GAP > 0) space->used = recomputing.used;
    w->hidden = take_tile_rows(space, tokens, max_size(layer->matrices[UP].rows, layer->d_in));
    w->dinput = w->hidden;
    w->normalized = take_tile_rows(space, tokens, layer->norm.weight && rank ? layer->d_in : 0);
    w->shrunk = take_tile_rows(space, tokens, rank);
    w->dshrunk = take_tile_rows(space, tokens, rank);
    w->scratch = take(space, max_size(swiglu_gemm_scratch_bytes(workers),
                                      swiglu_transposed_scratch_bytes(workers)));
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
    swiglu_builtin_gemm(&(matrix_product){m, n, k, a, b, c, n, add}, &w->t.workers, w->scratch);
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
    const low_rank *adapter = adapter_of(&w->t, which);
    if (din)
        swiglu_multiply_transposed(&(transposed_product){matrix, w->t.tokens, dout.data,
                                                         dout.stride, din, dout.scale, add},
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
    const low_rank *adapter = adapter_of(&w->t, which);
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

/* Gives the hidden values and, if they are wanted, the projections' gradients. */
static void back_through_activation(void *arg, size_t begin, size_t end) {
    const way_back *w = arg;
    const size_t units = w->layer->matrices[UP].rows;
    const size_t width = projections_width(w->layer);
    const kernels *k = active_kernels();
    for (size_t token = begin; token < end; token++) {
        gate_span span = {.n = units,
                          .gate = w->t.projections + token * width,
                          .hidden = w->hidden + token * units,
                          .dhidden = w->hidden + token * units,
                          .dgate = w->dprojections + token * width};
        if (has_matrix(w->layer, GATE)) {
            span.up = span.gate + units;
            span.dup = span.dgate + units;
        }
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
    if (has_matrix(w->layer, DOWN))
        back_through_matrix(w, DOWN, dy, reaches_below_activation(w) ? w->hidden : NULL, false);
    else
        copy_scaled(w, (scaled_copy){dy, 1, w->hidden, units, units, false});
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
    if (layer->norm.weight && (adapter_of(&w->t, first) || adapter_of(&w->t, last))) {
        (void)swiglu_rmsnorm(layer->d_in, &layer->norm, &tile);
        in = (token_rows){w->normalized, layer->d_in, 1};
    }
    for (role which = first; which <= last; which++) {
        back_through_matrix(w, which, dout, w->grads.dx ? w->dinput : NULL, which > first);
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

/* Is done with the tile's dy before it writes dx, which may be the same array. */
static void back_through_tile(way_back *w, arena workspace) {
    const swiglu_layer *layer = w->layer;
    const token_rows dy = {w->grads.dy + w->t.first * w->dy_stride, w->dy_stride, w->t.scale};
    lay_out_way_back(&workspace, w->t.tokens, w);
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

/* Otherwise each gradient is overwritten by its first product. */
static void clear_gradients_of_no_tokens(const way_back *w) {
    for (role which = GATE; which < ROLES; which++) {
        const operand *matrix = &w->layer->matrices[which];
        const low_rank *adapter = adapter_of(&w->t, which);
        if (!adapter) continue;
        const swiglu_adapter_grads d = adapter_grads_for(w->layer, &w->grads, which);
        if (d.a) memset(d.a, 0, adapter->a.rows * matrix->depth * sizeof(float));
        if (d.b) memset(d.b, 0, adapter->a.rows * matrix->rows * sizeof(float));
    }
}

static swiglu_status plan_way_back(const swiglu_layer *layer, const swiglu_batch *batch,
                                   layer_job *job, tile_adapters *adapters, way_back *w,
                                   size_t *bytes) {
    TRY(swiglu_layer_workspace_bytes(layer, batch, bytes)); /* so that ours serves the run too */
    TRY(check_unset(batch->mixed_precision, "batch.mixed_precision", "backward"));
    *job = (layer_job){.layer = layer, .skips_down = true};
    *w = (way_back){.layer = layer, .batch = batch, .t = {.jobs = job, .job_count = 1}};
    TRY(batch_team(batch, &w->t.workers));
    TRY(swiglu_adopt_adapters(batch, adapters, &w->t));
    arena counted = {0};
    if (batch->tokens) lay_out_way_back(&counted, min_size(batch->tokens, LAYER_TILE_TOKENS), w);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = max_size(*bytes, arena_bytes(&counted));
    return SWIGLU_OK;
}

static swiglu_status check_way_back(way_back *w, size_t workspace_bytes) {
    const swiglu_layer *layer = w->layer;
    const swiglu_batch *batch = w->batch;
    array_list arrays;
    arrays.count = 0;
    w->dy_stride = or_default(batch->y_stride, layer->d_out);
    TRY(swiglu_check_batch_input(batch, layer->d_in, READ, &arrays, &w->t));
    TRY(swiglu_check_array(
        &arrays, floats("dy", w->grads.dy, batch->tokens, layer->d_out, w->dy_stride, IN_PLACE)));
    TRY(swiglu_check_array(&arrays, floats("dx", w->grads.dx, batch->tokens, layer->d_in,
                                           w->t.x_stride, WRITTEN | OPTIONAL | IN_PLACE)));
    TRY(swiglu_check_adapter_arrays(&w->t, &w->grads, &arrays));
    TRY(check_batch_workspace(batch, workspace_bytes, &arrays));
    return swiglu_check_layer_apart(layer, &arrays);
}

swiglu_status swiglu_layer_backward_workspace_bytes(const swiglu_layer *layer,
                                                    const swiglu_batch *batch, size_t *bytes) {
    layer_job job;
    tile_adapters adapters;
    way_back w;
    return plan_way_back(layer, batch, &job, &adapters, &w, bytes);
}

swiglu_status swiglu_layer_backward(const swiglu_layer *layer, const swiglu_batch *batch,
                                    const swiglu_layer_grads *grads) {
    layer_job job;
    tile_adapters adapters;
    way_back w;
    size_t bytes;
    TRY(plan_way_back(layer, batch, &job, &adapters, &w, &bytes));
    REQUIRE(grads, "grads");
    w.grads = *grads;
    TRY(check_way_back(&w, bytes));
    if (!reaches_below_activation(&w) && !wants_adapter_gradient(&w, DOWN)) return SWIGLU_OK;

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    if (batch->tokens == 0 && !grads->accumulate) clear_gradients_of_no_tokens(&w);
    for (; w.t.first < batch->tokens; w.t.first += w.t.tokens) {
        w.t.tokens = tokens_in_tile(batch, w.t.first, LAYER_TILE_TOKENS);
        back_through_tile(&w, workspace);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}

swiglu_status swiglu_linear_backward_workspace_bytes(const swiglu_linear *linear,
                                                     const swiglu_batch *batch, size_t *bytes) {
    REQUIRE(linear, "linear");
    return swiglu_layer_backward_workspace_bytes(&linear->layer, batch, bytes);
}

swiglu_status swiglu_linear_backward(const swiglu_linear *linear, const swiglu_batch *batch,
                                     const swiglu_layer_grads *grads) {
    REQUIRE(linear, "linear");
    return swiglu_layer_backward(&linear->layer, batch, grads);
}
