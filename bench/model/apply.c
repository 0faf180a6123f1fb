#include "refusal.h"
#include "steps.h"
#include "support.h"

#include <stdlib.h>

void run_layer(const struct options *options, const swiglu_config *config,
               const swiglu_layer_desc *desc, size_t tokens, const float *x, float *y) {
    swiglu_layer_desc threaded = *desc;
    threaded.threads = desc->pack ? options->threads : 0;
    swiglu_layer *layer = NULL;
    require(swiglu_layer_create(config, &threaded, &layer));
    require(swiglu_layer_run(
        layer, &(swiglu_batch){.tokens = tokens, .x = x, .y = y, .threads = options->threads}));
    swiglu_layer_destroy(layer);
}

static bool rounds_for(const swiglu_layer_desc *desc, swiglu_type type) {
    return (desc->bf16_activations && type == SWIGLU_BF16) ||
           (desc->int8_activations && swiglu_describe_type(type).block_length > 1);
}

/* The gated unit, and then down as a linear layer that normalises its input. */
static void run_with_down_norm(const struct options *options, const ffn *layer,
                               swiglu_layer_desc unit, const inputs *x) {
    swiglu_config config = layer->config;
    const bool down_rounds = rounds_for(&unit, unit.down.type);
    const swiglu_linear_desc down = {
        .d_in = config.d_hidden,
        .d_out = config.d_model,
        .weight = unit.down,
        .pack = unit.pack,
        .bf16_activations = down_rounds && unit.down.type == SWIGLU_BF16,
        .int8_activations = down_rounds && unit.down.type != SWIGLU_BF16,
        .normalize = true,
        .norm = layer->down_norm};
    if (down_rounds && !rounds_for(&unit, unit.gate.type) && !rounds_for(&unit, unit.up.type))
        unit.bf16_activations = unit.int8_activations = false;
    config.form = SWIGLU_GATED_UNIT;
    unit.down = (swiglu_matrix){0};
    float *hidden = allocate(x->count * config.d_hidden, sizeof *hidden);
    run_layer(options, &config, &unit, x->count, x->values, hidden);
    swiglu_linear *linear = NULL;
    require(swiglu_linear_create(&down, &linear));
    require(swiglu_linear_run(
        linear, &(swiglu_batch){
                    .tokens = x->count, .x = hidden, .y = x->values, .threads = options->threads}));
    swiglu_linear_destroy(linear);
    free(hidden);
}

size_t apply_layer(const struct options *options, const ffn *layer) {
    const inputs x = read_inputs(options->model.input, layer->config.d_model);
    swiglu_layer_desc desc = layer->desc;
    desc.pack = options->model.pack;
    desc.bf16_activations = options->model.bf16_activations;
    desc.int8_activations = options->model.int8_activations;
    if (layer->down_norm.weight)
        run_with_down_norm(options, layer, desc, &x);
    else
        run_layer(options, &layer->config, &desc, x.count, x.values, x.values);
    if (!replace_file(options->model.output, x.values,
                      x.count * layer->config.d_model * sizeof(float)))
        die("%s", last_refusal());
    free(x.values);
    return x.count;
}
