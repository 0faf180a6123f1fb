#include "infer/batch.h"

#include "infer/adapters.h"

static swiglu_status check_saved_projections(const swiglu_batch *batch, const token_tile *t,
                                             array_list *arrays) {
    if (!batch->saved && !batch->saved_bytes) return SWIGLU_OK;
    TRY(check_unset(!t->is_one_layer, "batch.saved", "a call on several layers"));
    const size_t width = projections_width(t->jobs->layer);
    TRY(check_unset(width == 0, "batch.saved", "a linear layer"));
    return swiglu_check_saved(arrays, batch,
                              saturating_product(batch->tokens, width * sizeof(float)),
                              t->outputs ? WRITTEN : READ);
}

swiglu_status swiglu_check_batch_input(const swiglu_batch *batch, size_t d_in, unsigned x_use,
                                       array_list *arrays, token_tile *t) {
    TRY(check_unset(batch->adapters && !t->is_one_layer, "batch.adapters",
                    "a call on several layers: run each by itself, or set experts.adapters"));
    TRY(check_unset(batch->monitor != NULL, "batch.monitor", "an inference layer"));
    TRY(check_saved_projections(batch, t, arrays));
    TRY(check_finite("batch.scale", batch->scale));
    t->scale = is_set(batch->scale) ? batch->scale : 1;
    t->accumulate = batch->accumulate;
    t->x = batch->x;
    t->d_in = d_in;
    t->x_stride = or_default(batch->x_stride, d_in);
    return swiglu_check_array(arrays,
                              floats("x", batch->x, batch->tokens, d_in, t->x_stride, x_use));
}

swiglu_status swiglu_check_batch(const swiglu_batch *batch, const swiglu_layer *layer,
                                 array_list *arrays, token_tile *t) {
    TRY(swiglu_check_batch_input(batch, layer->d_in, IN_PLACE, arrays, t));
    *t->outputs = (output_rows){batch->y, layer->d_out, or_default(batch->y_stride, layer->d_out)};
    return swiglu_check_array(arrays, floats("y", batch->y, batch->tokens, layer->d_out,
                                             batch->y_stride, WRITTEN | IN_PLACE));
}

void swiglu_lay_out_dense_tile(arena *space, size_t tokens, token_tile *t) {
    t->memory = take_task_memory(space, tokens, &t->workers);
    for (size_t i = 0; i < t->job_count; i++) t->jobs[i].tokens = tokens;
    swiglu_take_inputs(space, t->jobs, t->job_count, tokens, t->mixed_precision);
    swiglu_take_adapter_memory(space, tokens, t->mixed_precision, t->jobs);
}

swiglu_status swiglu_count_dense_workspace(const swiglu_batch *batch, token_tile *t,
                                           size_t *bytes) {
    REQUIRE(bytes, "bytes");
    TRY(batch_team(batch, &t->workers));
    t->mixed_precision = batch->mixed_precision;
    arena counted = {0};
    if (batch->tokens)
        swiglu_lay_out_dense_tile(&counted, min_size(batch->tokens, LAYER_TILE_TOKENS), t);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

void swiglu_run_dense_tile(const swiglu_batch *batch, arena workspace, token_tile *t) {
    t->tokens = tokens_in_tile(batch, t->first, LAYER_TILE_TOKENS);
    swiglu_lay_out_dense_tile(&workspace, t->tokens, t);
    t->projections = saved_projections(batch, t);
    run_token_tile(t);
}
