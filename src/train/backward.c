/* The f32 layer's backward, a tile of tokens at a time. */
#include "base/column_sums.h"
#include "train/call.h"

/* Some tokens' values, on one side of a projection. */
typedef struct side {
    const float *data;
    size_t stride;
} side;

static void weight_gradient(const call *c, const projection *w, size_t tokens, side in, side dout,
                            bool add) {
    if (!w->matrix.grad) return;
    swiglu_multiply(&c->with, &(matrix_product){.m = w->rows,
                                                .n = w->columns,
                                                .k = tokens,
                                                .a = {dout.data, dout.stride, true},
                                                .b = {in.data, in.stride, true},
                                                .c = w->matrix.grad,
                                                .c_stride = w->columns,
                                                .add = add});
}

static void add_block_of_side(const void *arg, sum_block block, float *sums) {
    const side *dout = arg;
    const float *from = dout->data + block.first_row * dout->stride + block.first_column;
    active_kernels()->scale_rows(
        &(row_copy){block.rows, block.columns, from, dout->stride, sums, 0}, 1, true);
}

static void bias_gradient(const call *c, const projection *w, size_t tokens, side dout,
                          float *carries) {
    if (!w->bias.grad) return;
    swiglu_add_column_sums(&c->with.workers, &(column_sums){tokens, w->rows, add_block_of_side,
                                                            &dout, w->bias.grad, carries});
}

static void input_gradient(const call *c, const projection *w, size_t tokens, side dout, float *din,
                           size_t din_stride, bool add) {
    swiglu_multiply(&c->with, &(matrix_product){.m = tokens,
                                                .n = w->columns,
                                                .k = w->rows,
                                                .a = {dout.data, dout.stride, false},
                                                .b = {w->matrix.values, w->columns, true},
                                                .c = din,
                                                .c_stride = din_stride,
                                                .add = add});
}

static bool reaches_projections(const network *net) {
    const projection *p = net->projections;
    return net->dx || p[0].matrix.grad || p[0].bias.grad || p[1].matrix.grad || p[1].bias.grad;
}

/* From the gradient of the tile's projections, which is in c->rows. */
static void back_through_projections(const call *c, size_t first, size_t tokens, bool add) {
    const network *net = c->net;
    const side x = {c->batch->x + first * c->x_stride, c->x_stride};
    for (size_t i = 0, column = 0; i < DOWN_PROJECTION; i++) {
        const projection *w = &net->projections[i];
        if (w->rows == 0) continue;
        const side dout = {c->rows + column, net->row_width};
        weight_gradient(c, w, tokens, x, dout, add);
        bias_gradient(c, w, tokens, dout, c->carries ? c->carries + column : NULL);
        if (net->dx)
            input_gradient(c, w, tokens, dout, net->dx + first * c->x_stride, c->x_stride,
                           net->accumulate_dx || column > 0);
        column += w->rows;
    }
}

/* Is done with the tile's dy before it writes dx, which may be the same array. */
static void backward_tile(const call *c, size_t first) {
    const network *net = c->net;
    const projection *down = &net->projections[DOWN_PROJECTION];
    const size_t d_hidden = net->shape.d_hidden;
    const size_t tokens = min_size(c->tile_tokens, c->batch->tokens - first);
    const side dy = {net->dy + first * c->y_stride, c->y_stride};
    const bool add = net->accumulate || first > 0;
    if (!down->matrix.grad && !reaches_projections(net)) return;

    pass p = swiglu_start_tile(c, first, BACKWARD);
    p.hidden = down->matrix.grad ? c->hidden : NULL;
    p.hidden_stride = d_hidden;
    if (reaches_projections(net)) {
        if (net->shape.has_down) input_gradient(c, down, tokens, dy, c->hidden, d_hidden, false);
        p.dhidden = net->shape.has_down ? c->hidden : dy.data;
        p.dhidden_stride = net->shape.has_down ? d_hidden : dy.stride;
        p.drows = c->rows;
        swiglu_backward_pass(&p, &c->with.workers);
    } else {
        swiglu_forward_pass(&p, &c->with.workers);
    }
    weight_gradient(c, down, tokens, (side){c->hidden, d_hidden}, dy, add);
    back_through_projections(c, first, tokens, add);
}

/* Biases' gradients are always added to. A matrix's is overwritten by its first product, if any. */
static void clear_gradients(const network *net, size_t tokens) {
    for (size_t i = 0; i <= DOWN_PROJECTION; i++) {
        const projection *w = &net->projections[i];
        if (w->bias.grad) memset(w->bias.grad, 0, w->rows * sizeof(float));
        if (w->matrix.grad && tokens == 0)
            memset(w->matrix.grad, 0, w->rows * w->columns * sizeof(float));
    }
}

static swiglu_status backward(const swiglu_config *config, const network *net,
                              const swiglu_batch *batch) {
    call c;
    TRY(swiglu_open_call(config, net, batch, BACKWARD, &c));
    if (!net->accumulate) clear_gradients(net, batch->tokens);
    bias_gradient(&c, &net->projections[DOWN_PROJECTION], batch->tokens,
                  (side){net->dy, c.y_stride}, NULL);
    for (size_t first = 0; first < batch->tokens; first += c.tile_tokens) backward_tile(&c, first);
    swiglu_close_arena(&c.workspace);
    return SWIGLU_OK;
}

swiglu_status swiglu_backward(const swiglu_config *config, const swiglu_weights *weights,
                              const swiglu_batch *batch, const swiglu_grads *grads) {
    network net;
    TRY(swiglu_view_separate(config, weights, grads, &net));
    REQUIRE(grads, "grads");
    return backward(config, &net, batch);
}

swiglu_status swiglu_fused_backward(const swiglu_config *config,
                                    const swiglu_fused_weights *weights, const swiglu_batch *batch,
                                    const swiglu_fused_grads *grads) {
    network net;
    TRY(swiglu_view_fused(config, weights, grads, &net));
    REQUIRE(grads, "grads");
    return backward(config, &net, batch);
}
