/* Backward through one frozen layer, or one linear layer. */
#include "infer/way_back.h"

static swiglu_status plan_way_back(const swiglu_layer *layer, const swiglu_batch *batch,
                                   way_back *w, size_t *bytes) {
    TRY(swiglu_layer_workspace_bytes(layer, batch, bytes)); /* so that ours serves the run too */
    TRY(swiglu_start_way_back(layer, batch, w));
    arena counted = {0};
    if (batch->tokens)
        swiglu_lay_out_way_back(&counted, min_size(batch->tokens, LAYER_TILE_TOKENS), w);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = max_size(*bytes, arena_bytes(&counted));
    return SWIGLU_OK;
}

static swiglu_status check_way_back(way_back *w, size_t workspace_bytes) {
    array_list arrays;
    arrays.count = 0;
    TRY(swiglu_check_backward_batch(w->batch, w->layer, &w->grads, &arrays, &w->t));
    TRY(swiglu_check_adapter_arrays(&w->job, &w->grads, &arrays));
    TRY(check_batch_workspace(w->batch, workspace_bytes, &arrays));
    return swiglu_check_layer_apart(w->layer, &arrays);
}

swiglu_status swiglu_layer_backward_workspace_bytes(const swiglu_layer *layer,
                                                    const swiglu_batch *batch, size_t *bytes) {
    way_back w;
    return plan_way_back(layer, batch, &w, bytes);
}

swiglu_status swiglu_layer_backward(const swiglu_layer *layer, const swiglu_batch *batch,
                                    const swiglu_layer_grads *grads) {
    way_back w;
    size_t bytes;
    TRY(plan_way_back(layer, batch, &w, &bytes));
    REQUIRE(grads, "grads");
    w.grads = *grads;
    w.dy_stride = or_default(batch->y_stride, layer->d_out);
    TRY(check_way_back(&w, bytes));
    if (!swiglu_wants_a_gradient(&w)) return SWIGLU_OK;

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    /* With tokens, each gradient is overwritten by its first product. */
    if (batch->tokens == 0 && !grads->accumulate) swiglu_clear_adapter_gradients(&w.job, grads);
    for (; w.t.first < batch->tokens; w.t.first += w.t.tokens) {
        w.t.tokens = tokens_in_tile(batch, w.t.first, LAYER_TILE_TOKENS);
        swiglu_back_through_tile(&w, workspace);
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
