/* The f32 layer's forward, a tile of tokens at a time. */
#include <float.h>

#include "train/call.h"

static void forward_tile(const call *c, size_t first) {
    const network *net = c->net;
    const projection *down = &net->projections[DOWN_PROJECTION];
    const swiglu_monitor *monitor = c->batch->monitor;
    float *y = c->batch->y + first * c->y_stride;

    pass p = swiglu_start_tile(c, first, FORWARD);
    p.hidden = !net->shape.has_down ? y : c->hidden ? c->hidden : p.rows;
    p.hidden_stride = !net->shape.has_down ? c->y_stride
                      : c->hidden          ? net->shape.d_hidden
                                           : net->row_width;
    if (monitor) {
        p.monitor = c->monitor;
        p.threshold = is_set(monitor->threshold) ? monitor->threshold : 1e-3F;
        if (p.threshold < FLT_MIN) p.threshold = FLT_MIN; /* or it would be flushed to zero */
    }
    swiglu_forward_pass(&p, &c->with.workers);
    if (!net->shape.has_down) return;

    swiglu_multiply(&c->with, &(matrix_product){.m = p.tokens,
                                                .n = down->rows,
                                                .k = down->columns,
                                                .a = {p.hidden, p.hidden_stride, false},
                                                .b = {down->matrix.values, down->columns, false},
                                                .c = y,
                                                .c_stride = c->y_stride});
    if (down->bias.values)
        swiglu_add_rows((row_copy){p.tokens, down->rows, down->bias.values, 0, y, c->y_stride});
}

static void merge(tally *total, const tally *part) {
    total->sum += part->sum;
    if (part->max > total->max) total->max = part->max;
    total->near_zero += part->near_zero;
    total->non_finite += part->non_finite;
}

static swiglu_magnitudes summarise(const tally *total, size_t values) {
    const size_t finite = values - total->non_finite;
    return (swiglu_magnitudes){.mean = finite ? (float)(total->sum / (double)finite) : 0,
                               .max = total->max,
                               .near_zero =
                                   values ? (float)((double)total->near_zero / (double)values) : 0,
                               .non_finite = total->non_finite};
}

static swiglu_status forward(const swiglu_config *config, const network *net,
                             const swiglu_batch *batch) {
    call c;
    TRY(swiglu_open_call(config, net, batch, FORWARD, &c));
    const size_t tasks = batch->monitor && c.monitor ? c.with.workers.size : 0;
    for (size_t task = 0; task < tasks; task++) c.monitor[task] = (tallies){0};
    for (size_t first = 0; first < batch->tokens; first += c.tile_tokens) forward_tile(&c, first);
    if (batch->monitor) {
        tallies total = {0};
        for (size_t task = 0; task < tasks; task++) {
            merge(&total.gate, &c.monitor[task].gate);
            merge(&total.hidden, &c.monitor[task].hidden);
        }
        batch->monitor->gate = summarise(&total.gate, batch->tokens * net->shape.d_hidden);
        batch->monitor->hidden = summarise(&total.hidden, batch->tokens * net->shape.d_hidden);
    }
    swiglu_close_arena(&c.workspace);
    return SWIGLU_OK;
}

swiglu_status swiglu_forward(const swiglu_config *config, const swiglu_weights *weights,
                             const swiglu_batch *batch) {
    network net;
    TRY(swiglu_view_separate(config, weights, NULL, &net));
    return forward(config, &net, batch);
}

swiglu_status swiglu_fused_forward(const swiglu_config *config, const swiglu_fused_weights *weights,
                                   const swiglu_batch *batch) {
    network net;
    TRY(swiglu_view_fused(config, weights, NULL, &net));
    return forward(config, &net, batch);
}
