/* Checking a layer's description, and that a call writes nothing that the layer reads. */
#include "infer/layer.h"

static matrix_names names_in_layer(const swiglu_layer *layer, role which) {
    if (!has_matrix(layer, UP))
        return layer->is_projection ? MATRIX_NAMES("up") : MATRIX_NAMES("weight");
    return which == GATE ? MATRIX_NAMES("gate")
           : which == UP ? MATRIX_NAMES("up")
                         : MATRIX_NAMES("down");
}

/* The name of a field that is set and that says where the weights are, or null. */
static const char *first_weights_field(const swiglu_matrix *m) {
    if (m->data) return "data";
    if (m->type) return "type";
    if (m->row_stride_bytes) return "row_stride_bytes";
    if (m->scales) return "scales";
    if (m->scales_stride) return "scales_stride";
    if (m->group_size) return "group_size";
    return m->transposed ? "transposed" : NULL;
}

static bool is_any_field_set(const swiglu_matrix *m) {
    return m->packed || first_weights_field(m) || m->bias || m->bias_stride || is_set(m->scale);
}

static swiglu_status check_lender(const swiglu_layer *layer, role which, array_list *arrays) {
    const matrix_names names = names_in_layer(layer, which);
    const memory_span *lender = &layer->lenders[which];
    swiglu_matrix view = layer->matrices[which].view;
    TRY(swiglu_check_array(arrays, raw_bytes(names.packed, lender->start, lender->bytes, READ)));
    return swiglu_check_bias(arrays, names, layer->matrices[which].rows, &view);
}

/* A packed matrix that lacks a bias or a scale may be given one. */
static swiglu_status add_bias_and_scale(const swiglu_matrix *given, const char *name,
                                        swiglu_matrix *view) {
    if (given->bias || given->bias_stride) {
        if (view->bias) return BAD_ARGUMENT("%s.bias is set, but %s.packed has one", name, name);
        view->bias = given->bias;
        view->bias_stride = or_default(given->bias_stride, 1);
    }
    if (!is_set(given->scale)) return SWIGLU_OK;
    if (is_set(view->scale))
        return BAD_ARGUMENT("%s.scale is set, but %s.packed has one", name, name);
    view->scale = given->scale;
    return SWIGLU_OK;
}

static swiglu_status describe_packed(const swiglu_matrix *given, role which, array_list *arrays,
                                     swiglu_layer *layer) {
    const char *name = names_in_layer(layer, which).matrix;
    const char *field = first_weights_field(given);
    if (field)
        return BAD_ARGUMENT("%s.%s is set, but means nothing beside %s.packed", name, field, name);
    const swiglu_layer *source = &given->packed->layer;
    const operand *packed = &source->matrices[DOWN];
    operand *matrix = &layer->matrices[which];
    if (!packed->packed)
        return BAD_ARGUMENT("%s.packed borrows its matrix: create it with `pack` or `fast`", name);
    if (packed->rows != matrix->rows || packed->depth != matrix->depth)
        return BAD_ARGUMENT("%s.packed has d_in %zu and d_out %zu, but %zu and %zu are needed",
                            name, packed->depth, packed->rows, matrix->depth, matrix->rows);
    *matrix = *packed;
    TRY(add_bias_and_scale(given, name, &matrix->view));
    layer->lenders[which] = source->lenders[DOWN].start ? source->lenders[DOWN]
                                                        : (memory_span){source, source->home.used};
    return check_lender(layer, which, arrays);
}

static swiglu_status describe_view(const swiglu_matrix *given, bool packs, matrix_names names,
                                   array_list *arrays, operand *matrix) {
    swiglu_matrix view;
    TRY(swiglu_check_matrix(arrays, names, given, matrix->rows, matrix->depth, &view));
    if (view.transposed && !packs)
        return BAD_ARGUMENT("%s.transposed needs `pack` or `fast`", names.matrix);
    *matrix = operand_of(&view, matrix->rows, matrix->depth);
    matrix->view.scale = given->scale;
    return SWIGLU_OK;
}

static swiglu_status describe_norm(const swiglu_layer_desc *desc, array_list *arrays,
                                   swiglu_layer *layer) {
    if (!desc->normalize)
        return check_unset(desc->norm.weight || is_set(desc->norm.epsilon), "norm",
                           "a layer without `normalize`");
    layer->norm.weight = desc->norm.weight;
    TRY(swiglu_check_epsilon(desc->norm.epsilon, &layer->norm.epsilon));
    return swiglu_check_array(arrays,
                              floats("norm.weight", desc->norm.weight, 1, layer->d_in, 0, READ));
}

static const arithmetic *described_arithmetic(const swiglu_layer_desc *desc,
                                              const operand *matrix) {
    const bool rounds = is_quantised(&matrix->format) ? desc->fast || desc->int8_activations
                                                      : (desc->fast || desc->bf16_activations) &&
                                                            matrix->view.type == SWIGLU_BF16;
    return rounds ? swiglu_rounding_arithmetic(&matrix->format) : &swiglu_f32_arithmetic;
}

/* The layer's matrices have their sizes already. */
static swiglu_status describe_parts(const swiglu_layer_desc *desc, const char *form,
                                    array_list *arrays, swiglu_layer *layer) {
    const swiglu_matrix *const given[ROLES] = {&desc->gate, &desc->up, &desc->down};
    bool any_quantised = false;
    bool any_bf16 = false;
    arrays->count = 0;
    for (role which = GATE; which < ROLES; which++) {
        operand *matrix = &layer->matrices[which];
        const matrix_names names = names_in_layer(layer, which);
        if (!has_matrix(layer, which)) {
            TRY(check_unset(is_any_field_set(given[which]), names.matrix, form));
            continue;
        }
        if (!isfinite(given[which]->scale))
            return BAD_ARGUMENT("%s.scale is %g", names.matrix, (double)given[which]->scale);
        TRY(given[which]->packed
                ? describe_packed(given[which], which, arrays, layer)
                : describe_view(given[which], wants_packing(desc), names, arrays, matrix));
        matrix->arithmetic = described_arithmetic(desc, matrix);
        any_quantised |= is_quantised(&matrix->format);
        any_bf16 |= matrix->view.type == SWIGLU_BF16;
    }
    TRY(check_unset(desc->int8_activations && !any_quantised, "int8_activations",
                    "a layer without quantised weights"));
    TRY(check_unset(desc->bf16_activations && !any_bf16, "bf16_activations",
                    "a layer without bf16 weights"));
    return describe_norm(desc, arrays, layer);
}

static swiglu_layer lone_matrix(size_t d_in, size_t d_out) {
    return (swiglu_layer){
        .matrices[DOWN] = {.rows = d_out, .depth = d_in}, .d_in = d_in, .d_out = d_out};
}

/* It is a linear layer in all but its type. */
static swiglu_status describe_projection(const shape *s, swiglu_layer_desc desc, array_list *arrays,
                                         swiglu_layer *layer) {
    TRY(check_unset(is_any_field_set(&desc.gate), "gate", s->name));
    TRY(check_unset(is_any_field_set(&desc.down), "down", s->name));
    desc.down = desc.up;
    desc.up = (swiglu_matrix){0};
    *layer = lone_matrix(s->d_model, s->d_hidden);
    layer->is_projection = true;
    return describe_parts(&desc, s->name, arrays, layer);
}

swiglu_status swiglu_describe_layer(const swiglu_config *config, const swiglu_layer_desc *desc,
                                    array_list *arrays, swiglu_layer *layer) {
    shape s;
    TRY(swiglu_check_config(config, &s));
    TRY(check_unset(config->gemm == SWIGLU_GEMM_BLAS, "gemm = SWIGLU_GEMM_BLAS",
                    "an inference layer"));
    REQUIRE(desc, "desc");
    if (config->form == SWIGLU_PROJECTION) return describe_projection(&s, *desc, arrays, layer);
    *layer = (swiglu_layer){
        .matrices = {[GATE] = {.rows = s.has_gate ? s.d_hidden : 0, .depth = s.d_model},
                     [UP] = {.rows = s.d_hidden, .depth = s.d_model},
                     [DOWN] = {.rows = s.has_down ? s.d_model : 0, .depth = s.d_hidden}},
        .d_in = s.d_model,
        .d_out = s.d_out,
        .act = s.act};
    return describe_parts(desc, s.name, arrays, layer);
}

swiglu_status swiglu_describe_linear(const swiglu_linear_desc *given, swiglu_layer_desc *desc,
                                     array_list *arrays, swiglu_layer *layer) {
    REQUIRE(given, "desc");
    TRY(check_dimension("d_in", given->d_in));
    TRY(check_dimension("d_out", given->d_out));
    *desc = (swiglu_layer_desc){.down = given->weight,
                                .pack = given->pack,
                                .int8_activations = given->int8_activations,
                                .bf16_activations = given->bf16_activations,
                                .normalize = given->normalize,
                                .norm = given->norm,
                                .memory = given->memory,
                                .memory_bytes = given->memory_bytes,
                                .threads = given->threads,
                                .parallel_for = given->parallel_for,
                                .pool = given->pool,
                                .fast = given->fast};
    *layer = lone_matrix(given->d_in, given->d_out);
    return describe_parts(desc, "a linear layer", arrays, layer);
}

swiglu_status swiglu_check_layer_apart(const swiglu_layer *layer, array_list *arrays) {
    const size_t listed = arrays->count;
    TRY(swiglu_check_array(arrays, raw_bytes("the layer", layer, layer->home.used, READ)));
    TRY(swiglu_check_array(arrays,
                           floats("norm.weight", layer->norm.weight, 1, layer->d_in, 0, OPTIONAL)));
    for (role which = GATE; which < ROLES; which++) {
        const operand *matrix = &layer->matrices[which];
        swiglu_matrix view;
        arrays->count = listed; /* What is only read may overlap, so the list need not keep it. */
        if (layer->lenders[which].start)
            TRY(check_lender(layer, which, arrays));
        else if (has_matrix(layer, which) && !matrix->packed)
            TRY(swiglu_check_matrix(arrays, names_in_layer(layer, which), &matrix->view,
                                    matrix->rows, matrix->depth, &view));
    }
    arrays->count = listed;
    return SWIGLU_OK;
}
