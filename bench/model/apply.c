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

size_t apply_layer(const struct options *options, const ffn *layer) {
    const inputs x = read_inputs(options->model.input, layer->config.d_model);
    swiglu_layer_desc desc = layer->desc;
    desc.pack = options->model.pack;
    desc.bf16_activations = options->model.bf16_activations;
    desc.int8_activations = options->model.int8_activations;
    run_layer(options, &layer->config, &desc, x.count, x.values, x.values);
    if (!replace_file(options->model.output, x.values,
                      x.count * layer->config.d_model * sizeof(float)))
        die("%s", last_refusal());
    free(x.values);
    return x.count;
}
