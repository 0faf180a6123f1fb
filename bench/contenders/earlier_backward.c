/* As earlier.c, for the calls that train. The benchmark trains only SwiGLU proper with them, in
 * dense arrays and without biases. */
#include "contenders/backward_build.h"

#include <earlier.h>

static earlier_adapter adapter_for(swiglu_adapter adapter) {
    return (earlier_adapter){
        .a = adapter.a, .b = adapter.b, .rank = adapter.rank, .scale = adapter.scale};
}

static earlier_batch batch_for(const swiglu_batch *batch, earlier_adapters *home) {
    if (batch->adapters)
        *home = (earlier_adapters){.gate = adapter_for(batch->adapters->gate),
                                   .up = adapter_for(batch->adapters->up),
                                   .down = adapter_for(batch->adapters->down)};
    return (earlier_batch){.tokens = batch->tokens,
                           .x = batch->x,
                           .y = batch->y,
                           .threads = batch->threads,
                           .workspace = batch->workspace,
                           .workspace_bytes = batch->workspace_bytes,
                           .saved = batch->saved,
                           .saved_bytes = batch->saved_bytes,
                           .adapters = batch->adapters ? home : NULL};
}

static swiglu_status layer_run(const swiglu_layer *layer, const swiglu_batch *batch) {
    earlier_adapters adapters;
    earlier_batch its_batch = batch_for(batch, &adapters);
    return (swiglu_status)earlier_layer_run((const earlier_layer *)layer, &its_batch);
}

static swiglu_status layer_backward_workspace_bytes(const swiglu_layer *layer,
                                                    const swiglu_batch *batch, size_t *bytes) {
    earlier_adapters adapters;
    earlier_batch its_batch = batch_for(batch, &adapters);
    return (swiglu_status)earlier_layer_backward_workspace_bytes((const earlier_layer *)layer,
                                                                 &its_batch, bytes);
}

static swiglu_status layer_backward(const swiglu_layer *layer, const swiglu_batch *batch,
                                    const swiglu_layer_grads *grads) {
    earlier_adapters adapters;
    earlier_batch its_batch = batch_for(batch, &adapters);
    earlier_layer_grads its_grads = {.dy = grads->dy,
                                     .dx = grads->dx,
                                     .gate = {.a = grads->gate.a, .b = grads->gate.b},
                                     .up = {.a = grads->up.a, .b = grads->up.b},
                                     .down = {.a = grads->down.a, .b = grads->down.b}};
    return (swiglu_status)earlier_layer_backward((const earlier_layer *)layer, &its_batch,
                                                 &its_grads);
}

static earlier_config config_for(const swiglu_config *config) {
    return (earlier_config){.d_model = config->d_model,
                            .d_hidden = config->d_hidden,
                            .gemm = (earlier_gemm)config->gemm};
}

static earlier_weights weights_for(const swiglu_weights *weights) {
    return (earlier_weights){.gate = weights->gate, .up = weights->up, .down = weights->down};
}

static swiglu_status forward(const swiglu_config *config, const swiglu_weights *weights,
                             const swiglu_batch *batch) {
    earlier_adapters adapters;
    earlier_config its_config = config_for(config);
    earlier_weights its_weights = weights_for(weights);
    earlier_batch its_batch = batch_for(batch, &adapters);
    return (swiglu_status)earlier_forward(&its_config, &its_weights, &its_batch);
}

static swiglu_status backward(const swiglu_config *config, const swiglu_weights *weights,
                              const swiglu_batch *batch, const swiglu_grads *grads) {
    earlier_adapters adapters;
    earlier_config its_config = config_for(config);
    earlier_weights its_weights = weights_for(weights);
    earlier_batch its_batch = batch_for(batch, &adapters);
    earlier_grads its_grads = {.dy = grads->dy,
                               .dx = grads->dx,
                               .gate = grads->gate,
                               .up = grads->up,
                               .down = grads->down};
    return (swiglu_status)earlier_backward(&its_config, &its_weights, &its_batch, &its_grads);
}

const struct backward_build earlier_backward_build = {.layer_run = layer_run,
                                                      .layer_backward_workspace_bytes =
                                                          layer_backward_workspace_bytes,
                                                      .layer_backward = layer_backward,
                                                      .forward = forward,
                                                      .backward = backward};
