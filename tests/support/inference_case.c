#include "inference_case.h"

#include "cases.h"

swiglu_batch random_batch(const batch_case *c, size_t d_in, size_t d_out) {
    swiglu_batch batch = {.tokens = c->tokens,
                          .x_stride = c->padding ? d_in + c->padding : 0,
                          .y_stride = c->padding ? d_out + c->padding : 0,
                          .accumulate = c->accumulate,
                          .scale = c->scale,
                          .mixed_precision = c->mixed_precision};
    USE_THREADS(batch, c->threads);
    float *x = random_rows(c->tokens, d_in, batch.x_stride, 1);
    batch.x = batch.y = x;
    if (c->in_place && d_in == d_out) return batch;
    make_read_only(x);
    batch.y = c->accumulate ? random_rows(c->tokens, d_out, batch.y_stride, 1)
                            : guarded_rows(c->tokens, d_out, batch.y_stride);
    return batch;
}

table expected_output(const swiglu_batch *batch, table result) {
    if (batch->scale != 0) result = scaled(result, batch->scale);
    if (!batch->accumulate) return result;
    return sum_of(result, table_of(batch->y, result.rows, result.columns, batch->y_stride));
}

swiglu_norm random_norm(size_t width) {
    return (swiglu_norm){.weight = random_floats(width, 1), .epsilon = random_flag() ? 0 : 0.01f};
}

layer_case uniform_layer(swiglu_type type, size_t d_model, size_t d_hidden, layer_mode mode) {
    return (layer_case){.config = {.d_model = whole_blocks(type, d_model),
                                   .d_hidden = whole_blocks(type, d_hidden)},
                        .gate = type,
                        .up = type,
                        .down = type,
                        .mode = mode};
}

size_t output_width(const swiglu_config *config) {
    const bool has_down = config->form == SWIGLU_GATED || config->form == SWIGLU_PLAIN;
    return has_down ? config->d_model : config->d_hidden;
}

swiglu_layer_desc random_layer_desc(const layer_case *c) {
    const size_t d = c->config.d_model, h = c->config.d_hidden;
    swiglu_layer_desc desc = {.up = random_matrix(c->up, h, d, c->style),
                              .pack = c->mode.pack,
                              .normalize = c->normalize};
    if (c->config.form != SWIGLU_PLAIN && c->config.form != SWIGLU_PROJECTION)
        desc.gate = random_matrix(c->gate, h, d, c->style);
    if (c->config.form == SWIGLU_GATED || c->config.form == SWIGLU_PLAIN)
        desc.down = random_matrix(c->down, d, h, c->style);
    const swiglu_type used[] = {desc.gate.type, desc.up.type, desc.down.type};
    for (size_t i = 0; c->mode.rounds && i < COUNT(used); i++) {
        desc.int8_activations |= is_quantised(used[i]);
        desc.bf16_activations |= used[i] == SWIGLU_BF16;
    }
    if (c->normalize) desc.norm = random_norm(d);
    if (c->mode.pack) USE_THREADS(desc, c->batch.threads);
    if (c->own_memory) {
        assert_ok(swiglu_layer_bytes(&c->config, &desc, &desc.memory_bytes));
        desc.memory = guarded(desc.memory_bytes);
    }
    return desc;
}

swiglu_layer *create_layer(const swiglu_config *config, const swiglu_layer_desc *desc) {
    swiglu_layer *layer = NULL;
    assert_ok(swiglu_layer_create(config, desc, &layer));
    return layer;
}

forward_pass layer_reference(const swiglu_config *config, const swiglu_layer_desc *desc, table x) {
    const size_t d = config->d_model, h = config->d_hidden;
    const bool rounds = desc->int8_activations || desc->bf16_activations;
    const reference_layer layer = {*config, decoded(&desc->gate, h, d, rounds),
                                   decoded(&desc->up, h, d, rounds),
                                   decoded(&desc->down, d, h, rounds)};
    return reference_forward(&layer, desc->normalize ? reference_rmsnorm(&desc->norm, x) : x);
}

void check_layer(const layer_case *c) {
    describe_case("%s %s %s, %zu x %zu, form %d, function %d, %zu tokens, pack %d, rounds %d",
                  type_name(c->gate), type_name(c->up), type_name(c->down), c->config.d_model,
                  c->config.d_hidden, c->config.form, c->config.activation.function,
                  c->batch.tokens, c->mode.pack, c->mode.rounds);
    const swiglu_layer_desc desc = random_layer_desc(c);
    swiglu_batch batch = random_batch(&c->batch, c->config.d_model, output_width(&c->config));
    const table x = table_of(batch.x, batch.tokens, c->config.d_model, batch.x_stride);
    const table expected = expected_output(&batch, layer_reference(&c->config, &desc, x).y);

    swiglu_layer *layer = create_layer(&c->config, &desc);
    if (desc.pack) {
        discard_matrix(&desc.gate);
        discard_matrix(&desc.up);
        discard_matrix(&desc.down);
        make_inaccessible(desc.norm.weight);
    }
    make_read_only(desc.memory);
    if (c->batch.workspace) {
        assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_layer_run(layer, &batch));
    assert_matches(batch.y, batch.y_stride, expected);
    swiglu_layer_destroy(layer);
    release_guarded();
}

swiglu_linear_desc random_linear_desc(const linear_case *c) {
    swiglu_linear_desc desc = {.d_in = c->d_in,
                               .d_out = c->d_out,
                               .weight = random_matrix(c->type, c->d_out, c->d_in, c->style),
                               .pack = c->mode.pack,
                               .int8_activations = c->mode.rounds && c->type != SWIGLU_BF16,
                               .bf16_activations = c->mode.rounds && c->type == SWIGLU_BF16,
                               .normalize = c->normalize};
    if (c->normalize) desc.norm = random_norm(c->d_in);
    if (c->mode.pack) USE_THREADS(desc, c->batch.threads);
    if (c->own_memory) {
        assert_ok(swiglu_linear_bytes(&desc, &desc.memory_bytes));
        desc.memory = guarded(desc.memory_bytes);
    }
    return desc;
}

swiglu_linear *create_linear(const swiglu_linear_desc *desc) {
    swiglu_linear *linear = NULL;
    assert_ok(swiglu_linear_create(desc, &linear));
    return linear;
}

void check_linear(const linear_case *c) {
    describe_case("%s, %zu in, %zu out, %zu tokens, pack %d, rounds %d", type_name(c->type),
                  c->d_in, c->d_out, c->batch.tokens, c->mode.pack, c->mode.rounds);
    const swiglu_linear_desc desc = random_linear_desc(c);
    swiglu_batch batch = random_batch(&c->batch, c->d_in, c->d_out);
    const projection weight = decoded(&desc.weight, c->d_out, c->d_in, c->mode.rounds);
    table x = table_of(batch.x, batch.tokens, c->d_in, batch.x_stride);
    if (c->normalize) x = reference_rmsnorm(&desc.norm, x);
    const table expected = expected_output(&batch, reference_project(&weight, x));

    swiglu_linear *linear = create_linear(&desc);
    if (desc.pack) {
        discard_matrix(&desc.weight);
        make_inaccessible(desc.norm.weight);
    }
    make_read_only(desc.memory);
    if (c->batch.workspace) {
        assert_ok(swiglu_linear_workspace_bytes(linear, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_linear_run(linear, &batch));
    assert_matches(batch.y, batch.y_stride, expected);
    swiglu_linear_destroy(linear);
    release_guarded();
}

swiglu_experts random_routing(swiglu_layer *const *layers, size_t count, size_t per_token,
                              size_t tokens) {
    int32_t *order = guarded(count * sizeof *order);
    int32_t *chosen = guarded(tokens * per_token * sizeof *chosen);
    for (size_t e = 0; e < count; e++) order[e] = (int32_t)e;
    for (size_t t = 0; t < tokens; t++)
        for (size_t k = 0; k < per_token; k++) {
            const size_t other = k + random_below(count - k);
            chosen[t * per_token + k] = order[other];
            order[other] = order[k];
            order[k] = chosen[t * per_token + k];
        }
    return (swiglu_experts){.layers = layers,
                            .count = count,
                            .per_token = per_token,
                            .chosen = chosen,
                            .weights = random_floats(tokens * per_token, 1)};
}
