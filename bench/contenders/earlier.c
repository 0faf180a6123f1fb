/* An earlier build behind today's structs. earlier.cmake has renamed all that it declares, and its
 * structs may be shorter, so the fields that the benchmark uses are copied by name. */
#include "contenders/build.h"

#include <earlier.h>
#include <stdio.h>

static earlier_config config_for(const swiglu_config *config) {
    const swiglu_activation *activation = &config->activation;
    return (earlier_config){.d_model = config->d_model,
                            .d_hidden = config->d_hidden,
                            .form = (earlier_form)config->form,
                            .activation = {.function = (earlier_function)activation->function,
                                           .beta = activation->beta,
                                           .gate_max = activation->gate_max,
                                           .up_limit = activation->up_limit,
                                           .up_offset = activation->up_offset}};
}

static earlier_matrix matrix_for(const swiglu_matrix *matrix) {
    return (earlier_matrix){.data = matrix->data,
                            .type = (earlier_type)matrix->type,
                            .bias = matrix->bias,
                            .bias_stride = matrix->bias_stride,
                            .scales = matrix->scales,
                            .group_size = matrix->group_size};
}

static earlier_layer_desc desc_for(const swiglu_layer_desc *desc) {
    return (earlier_layer_desc){.gate = matrix_for(&desc->gate),
                                .up = matrix_for(&desc->up),
                                .down = matrix_for(&desc->down),
                                .pack = desc->pack,
                                .int8_activations = desc->int8_activations,
                                .bf16_activations = desc->bf16_activations,
                                .memory = desc->memory,
                                .memory_bytes = desc->memory_bytes,
                                .threads = desc->threads};
}

static earlier_batch batch_for(const swiglu_batch *batch) {
    return (earlier_batch){.tokens = batch->tokens,
                           .x = batch->x,
                           .y = batch->y,
                           .threads = batch->threads,
                           .workspace = batch->workspace,
                           .workspace_bytes = batch->workspace_bytes};
}

static earlier_experts experts_for(const swiglu_experts *experts) {
    return (earlier_experts){.layers = (earlier_layer *const *)experts->layers,
                             .count = experts->count,
                             .per_token = experts->per_token,
                             .chosen = experts->chosen,
                             .weights = experts->weights};
}

/* The first release lacks these fields, so they are not passed on. */
static bool uses_later_fields(const swiglu_config *config, const swiglu_layer_desc *desc) {
    return config->activation.function_max != 0 || desc->gate.scale != 0 || desc->up.scale != 0 ||
           desc->down.scale != 0;
}

static swiglu_status layer_bytes(const swiglu_config *config, const swiglu_layer_desc *desc,
                                 size_t *bytes) {
    if (uses_later_fields(config, desc)) return SWIGLU_ERROR_UNSUPPORTED;
    earlier_config its_config = config_for(config);
    earlier_layer_desc its_desc = desc_for(desc);
    return (swiglu_status)earlier_layer_bytes(&its_config, &its_desc, bytes);
}

static swiglu_status layer_create(const swiglu_config *config, const swiglu_layer_desc *desc,
                                  swiglu_layer **layer) {
    earlier_config its_config = config_for(config);
    earlier_layer_desc its_desc = desc_for(desc);
    return (swiglu_status)earlier_layer_create(&its_config, &its_desc, (earlier_layer **)layer);
}

static swiglu_status layer_workspace_bytes(const swiglu_layer *layer, const swiglu_batch *batch,
                                           size_t *bytes) {
    earlier_batch its_batch = batch_for(batch);
    return (swiglu_status)earlier_layer_workspace_bytes((const earlier_layer *)layer, &its_batch,
                                                        bytes);
}

static swiglu_status layer_run(const swiglu_layer *layer, const swiglu_batch *batch) {
    earlier_batch its_batch = batch_for(batch);
    return (swiglu_status)earlier_layer_run((const earlier_layer *)layer, &its_batch);
}

static void layer_destroy(swiglu_layer *layer) { earlier_layer_destroy((earlier_layer *)layer); }

static swiglu_status experts_workspace_bytes(const swiglu_experts *experts,
                                             const swiglu_batch *batch, size_t *bytes) {
    earlier_experts its_experts = experts_for(experts);
    earlier_batch its_batch = batch_for(batch);
    return (swiglu_status)earlier_experts_workspace_bytes(&its_experts, &its_batch, bytes);
}

static swiglu_status experts_run(const swiglu_experts *experts, const swiglu_batch *batch) {
    earlier_experts its_experts = experts_for(experts);
    earlier_batch its_batch = batch_for(batch);
    return (swiglu_status)earlier_experts_run(&its_experts, &its_batch);
}

const struct build earlier_build = {earlier_last_error,      layer_bytes, layer_create,
                                    layer_workspace_bytes,   layer_run,   layer_destroy,
                                    experts_workspace_bytes, experts_run};

const char *describe_earlier_build(void) {
    static char text[64];
    snprintf(text, sizeof text, "an earlier swiglu, %s, on %s", EARLIER_VERSION, earlier_isa());
    return text;
}
