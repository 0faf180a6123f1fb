#include "train/call.h"

#include <math.h>

/* Every tile reads the weights again, and in backward adds to all their gradients. At this size
 * that costs a few percent. */
enum { TRAINING_TILE_TOKENS = 512 };

/* A bias's gradient is rounded once for each tile, which up to this many tiles does no harm. */
enum { TILES_WITHOUT_CARRIES = 8 };

static void lay_out(arena *space, const shape *s, const swiglu_batch *batch, direction way,
                    call *c) {
    const size_t tile = saturating_product(min_size(batch->tokens, TRAINING_TILE_TOKENS),
                                           s->d_hidden * sizeof(float));
    if (tile == 0) return;
    if (way == BACKWARD || !batch->saved || !s->saves)
        c->rows = take(space, saturating_product(s->projections, tile));
    /* Forward gates in place, unless the rows are being saved. */
    if (s->has_down && (way == BACKWARD || batch->saved)) c->hidden = take(space, tile);
    c->monitor = take(space, c->with.workers.size * sizeof(tallies));
    if (c->with.builtin) c->with.scratch = take(space, swiglu_gemm_scratch_bytes(&c->with.workers));
}

static swiglu_status measure_call(const swiglu_config *config, const swiglu_batch *batch,
                                  direction way, call *c, size_t *bytes) {
    shape s;
    TRY(swiglu_check_config(config, &s));
    TRY(swiglu_plan_multiplier(config, batch, &c->with));
    REQUIRE(bytes, "bytes");
    arena counted = {0};
    lay_out(&counted, &s, batch, way, c);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

swiglu_status swiglu_forward_workspace_bytes(const swiglu_config *config, const swiglu_batch *batch,
                                             size_t *bytes) {
    return measure_call(config, batch, FORWARD, &(call){0}, bytes);
}

swiglu_status swiglu_backward_workspace_bytes(const swiglu_config *config,
                                              const swiglu_batch *batch, size_t *bytes) {
    return measure_call(config, batch, BACKWARD, &(call){0}, bytes);
}

/* The default is sized for our GEMM, but also takes a workspace that only OpenBLAS can do with. */
static void settle_multiplier(const swiglu_config *config, direction way, call *c, size_t *bytes) {
    const bool fits = !c->batch->workspace || c->batch->workspace_bytes >= *bytes;
    if (fits) swiglu_prefer_bf16(c->batch, &c->with);
    if (config->gemm != SWIGLU_GEMM_DEFAULT || c->with.rounding || !swiglu_blas_takes(config))
        return;
    swiglu_config on_blas = *config;
    on_blas.gemm = SWIGLU_GEMM_BLAS;
    call smaller = *c;
    size_t fewer_bytes;
    if (fits) {
        swiglu_prefer_blas(c->batch, &c->with);
    } else if (measure_call(&on_blas, c->batch, way, &smaller, &fewer_bytes) == SWIGLU_OK &&
               c->batch->workspace_bytes >= fewer_bytes) {
        *c = smaller;
        *bytes = fewer_bytes;
    }
}

static void cut_into_tiles(call *c, direction way) {
    const projection *p = c->net->projections;
    const size_t tokens = c->batch->tokens;
    size_t most = TRAINING_TILE_TOKENS;
    /* The tiles give up their last row for the carries, so that the workspace need not grow. */
    if (way == BACKWARD &&
        (p[0].bias.values || p[1].bias.values || p[0].bias.grad || p[1].bias.grad) &&
        tokens > TILES_WITHOUT_CARRIES * most) {
        c->carries = c->rows + --most * c->net->row_width;
        memset(c->carries, 0, c->net->row_width * sizeof(float));
    }
    /* One token at a time needs no stride. */
    const bool strides_fit = max_size(c->x_stride, c->y_stride) <= c->with.longest_stride;
    c->tile_tokens = strides_fit ? even_piece(tokens, most) : 1;
}

static swiglu_status check_tokens(const call *c, direction way, array_list *arrays) {
    const network *net = c->net;
    const swiglu_batch *batch = c->batch;
    const size_t d_in = net->shape.d_model;
    const size_t d_out = net->shape.d_out;
    TRY(swiglu_check_array(arrays, floats("x", batch->x, batch->tokens, d_in, c->x_stride, READ)));
    if (way == BACKWARD) {
        TRY(swiglu_check_array(arrays,
                               floats("dy", net->dy, batch->tokens, d_out, c->y_stride, IN_PLACE)));
        return swiglu_check_array(arrays, floats("dx", net->dx, batch->tokens, d_in, c->x_stride,
                                                 WRITTEN | OPTIONAL | IN_PLACE));
    }
    if (batch->monitor && (!(batch->monitor->threshold >= 0) || isinf(batch->monitor->threshold)))
        return BAD_ARGUMENT("monitor.threshold is %g, but must be finite and not negative",
                            (double)batch->monitor->threshold);
    return swiglu_check_array(arrays,
                              floats("y", batch->y, batch->tokens, d_out, c->y_stride, WRITTEN));
}

swiglu_status swiglu_open_call(const swiglu_config *config, const network *net,
                               const swiglu_batch *batch, direction way, call *out) {
    call c = {.net = net, .batch = batch};
    size_t workspace_bytes;
    size_t saved_bytes = 0;
    TRY(measure_call(config, batch, way, &c, &workspace_bytes));
    settle_multiplier(config, way, &c, &workspace_bytes);
    TRY(swiglu_check_no_inference_fields(batch, "forward and backward"));
    c.x_stride = or_default(batch->x_stride, net->shape.d_model);
    c.y_stride = or_default(batch->y_stride, net->shape.d_out);

    array_list arrays;
    arrays.count = 0;
    TRY(swiglu_check_parameters(net, !batch->saved && net->shape.saves, &arrays));
    TRY(check_tokens(&c, way, &arrays));
    if (batch->saved) TRY(swiglu_saved_bytes(config, batch->tokens, &saved_bytes));
    TRY(swiglu_check_saved(&arrays, batch, saved_bytes, way == FORWARD ? WRITTEN : READ));
    TRY(swiglu_check_buffer(&arrays, "workspace", batch->workspace, batch->workspace_bytes,
                            workspace_bytes, WRITTEN));

    TRY(swiglu_open_arena(&c.workspace, batch->workspace, workspace_bytes, "the workspace"));
    lay_out(&c.workspace, &net->shape, batch, way, &c);
    cut_into_tiles(&c, way);
    *out = c;
    return SWIGLU_OK;
}

pass swiglu_start_tile(const call *c, size_t first, direction way) {
    const network *net = c->net;
    float *saved = net->shape.saves ? c->batch->saved : NULL;
    const pass p = {.net = net,
                    .tokens = min_size(c->tile_tokens, c->batch->tokens - first),
                    .rows = saved ? saved + first * net->row_width : c->rows,
                    .fresh = way == FORWARD || (!saved && net->shape.saves)};
    for (size_t i = 0, column = 0; p.fresh && i < DOWN_PROJECTION; i++) {
        const projection *w = &net->projections[i];
        if (w->rows == 0) continue;
        swiglu_multiply(&c->with, &(matrix_product){
                                      .m = p.tokens,
                                      .n = w->rows,
                                      .k = w->columns,
                                      .a = {c->batch->x + first * c->x_stride, c->x_stride, false},
                                      .b = {w->matrix.values, w->columns, false},
                                      .c = p.rows + column,
                                      .c_stride = net->row_width});
        column += w->rows;
    }
    return p;
}
