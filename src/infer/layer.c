/* Making and destroying layers. */
#include "infer/layer.h"

static matrix_names names_of(const swiglu_layer *layer, role which) {
    if (!has_matrix(layer, UP)) return MATRIX_NAMES("weight");
    return which == GATE ? MATRIX_NAMES("gate")
           : which == UP ? MATRIX_NAMES("up")
                         : MATRIX_NAMES("down");
}

static bool is_empty(const swiglu_matrix *m) {
    return !m->data && !m->type && !m->row_stride_bytes && !m->bias && !m->bias_stride &&
           !m->scales && !m->scales_stride && !m->group_size && !m->transposed;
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

static input_kind input_for(const swiglu_layer_desc *desc, const operand *matrix) {
    if (desc->int8_activations && is_quantised(&matrix->format)) return INT8_INPUT;
    if (!desc->bf16_activations || matrix->view.type != SWIGLU_BF16) return F32_INPUT;
    return swiglu_active_isa()->bf16 ? BF16_INPUT : BF16_IN_F32_INPUT;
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
        const matrix_names names = names_of(layer, which);
        if (!has_matrix(layer, which)) {
            TRY(check_unset(!is_empty(given[which]), names.matrix, form));
            continue;
        }
        swiglu_matrix view;
        TRY(swiglu_check_matrix(arrays, names, given[which], matrix->rows, matrix->depth, &view));
        if (view.transposed && !desc->pack)
            return BAD_ARGUMENT("%s.transposed needs `pack`", names.matrix);
        *matrix = operand_of(&view, matrix->rows, matrix->depth);
        matrix->input = input_for(desc, matrix);
        any_quantised |= is_quantised(&matrix->format);
        any_bf16 |= view.type == SWIGLU_BF16;
    }
    TRY(check_unset(desc->int8_activations && !any_quantised, "int8_activations",
                    "a layer without quantised weights"));
    TRY(check_unset(desc->bf16_activations && !any_bf16, "bf16_activations",
                    "a layer without bf16 weights"));
    return describe_norm(desc, arrays, layer);
}

swiglu_status swiglu_describe_layer(const swiglu_config *config, const swiglu_layer_desc *desc,
                                    array_list *arrays, swiglu_layer *layer) {
    shape s;
    TRY(swiglu_check_config(config, &s));
    TRY(check_unset(config->gemm == SWIGLU_GEMM_BLAS, "gemm = SWIGLU_GEMM_BLAS",
                    "an inference layer"));
    if (config->form == SWIGLU_PROJECTION)
        return BAD_ARGUMENT("form is SWIGLU_PROJECTION: for inference, use swiglu_linear_create");
    REQUIRE(desc, "desc");
    *layer = (swiglu_layer){
        .matrices = {[GATE] = {.rows = s.has_gate ? s.d_hidden : 0, .depth = s.d_model},
                     [UP] = {.rows = s.d_hidden, .depth = s.d_model},
                     [DOWN] = {.rows = s.has_down ? s.d_model : 0, .depth = s.d_hidden}},
        .d_in = s.d_model,
        .d_out = s.d_out,
        .act = s.act};
    return describe_parts(desc, s.name, arrays, layer);
}

static swiglu_status describe_linear(const swiglu_linear_desc *given, swiglu_layer_desc *desc,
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
                                .pool = given->pool};
    *layer = (swiglu_layer){.matrices[DOWN] = {.rows = given->d_out, .depth = given->d_in},
                            .d_in = given->d_in,
                            .d_out = given->d_out};
    return describe_parts(desc, "a linear layer", arrays, layer);
}

static void keep_floats(arena *home, const float **values, size_t count, size_t stride) {
    if (!*values) return;
    float *copy = take(home, saturating_product(count, sizeof *copy));
    if (!copy) return;
    for (size_t i = 0; i < count; i++) copy[i] = (*values)[i * stride];
    *values = copy;
}

/* Counts the layer's memory or, in an open arena, moves the layer there. */
static swiglu_layer *settle(swiglu_layer layer, bool pack, const team *workers, arena *home) {
    swiglu_layer *settled = take(home, sizeof layer);
    for (role which = GATE; pack && which < ROLES; which++) {
        operand *matrix = &layer.matrices[which];
        if (!has_matrix(&layer, which)) continue;
        uint8_t *strips = take(home, packed_bytes(matrix));
        if (strips) swiglu_pack_operand(matrix, strips, workers);
        keep_floats(home, &matrix->view.bias, matrix->rows, matrix->view.bias_stride);
        matrix->view.bias_stride = matrix->view.bias ? 1 : 0;
    }
    if (pack) keep_floats(home, &layer.norm.weight, layer.d_in, 1);
    layer.home = *home;
    if (settled) *settled = layer;
    return settled;
}

static swiglu_status count_bytes(const swiglu_layer *layer, bool pack, size_t *bytes) {
    REQUIRE(bytes, "bytes");
    arena counted = {0};
    settle(*layer, pack, NULL, &counted);
    TRY(swiglu_check_size("the layer", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

static swiglu_status create(const swiglu_layer *described, const swiglu_layer_desc *desc,
                            array_list *arrays, swiglu_layer **layer) {
    team workers;
    size_t bytes;
    arena home;
    TRY(swiglu_make_team(desc->threads, desc->parallel_for, desc->pool, &workers));
    TRY(count_bytes(described, desc->pack, &bytes));
    TRY(swiglu_check_buffer(arrays, "memory", desc->memory, desc->memory_bytes, bytes, WRITTEN));
    TRY(swiglu_open_arena(&home, desc->memory, bytes, "the layer"));
    *layer = settle(*described, desc->pack, &workers, &home);
    return SWIGLU_OK;
}

swiglu_status swiglu_layer_bytes(const swiglu_config *config, const swiglu_layer_desc *desc,
                                 size_t *bytes) {
    swiglu_layer described;
    array_list arrays;
    TRY(swiglu_describe_layer(config, desc, &arrays, &described));
    return count_bytes(&described, desc->pack, bytes);
}

swiglu_status swiglu_layer_create(const swiglu_config *config, const swiglu_layer_desc *desc,
                                  swiglu_layer **layer) {
    swiglu_layer described;
    array_list arrays;
    TRY(swiglu_describe_layer(config, desc, &arrays, &described));
    REQUIRE(layer, "layer");
    return create(&described, desc, &arrays, layer);
}

void swiglu_layer_destroy(swiglu_layer *layer) {
    if (layer) swiglu_close_arena(&layer->home);
}

swiglu_status swiglu_linear_bytes(const swiglu_linear_desc *desc, size_t *bytes) {
    swiglu_layer_desc as_layer;
    swiglu_layer described;
    array_list arrays;
    TRY(describe_linear(desc, &as_layer, &arrays, &described));
    return count_bytes(&described, desc->pack, bytes);
}

swiglu_status swiglu_linear_create(const swiglu_linear_desc *desc, swiglu_linear **linear) {
    swiglu_layer_desc as_layer;
    swiglu_layer described;
    array_list arrays;
    TRY(describe_linear(desc, &as_layer, &arrays, &described));
    REQUIRE(linear, "linear");
    swiglu_layer *layer;
    TRY(create(&described, &as_layer, &arrays, &layer));
    *linear = (swiglu_linear *)layer;
    return SWIGLU_OK;
}

void swiglu_linear_destroy(swiglu_linear *linear) { swiglu_layer_destroy((swiglu_layer *)linear); }

swiglu_status swiglu_check_layer_apart(const swiglu_layer *layer, array_list *arrays) {
    const size_t listed = arrays->count;
    TRY(swiglu_check_array(arrays, raw_bytes("the layer", layer, layer->home.used, READ)));
    TRY(swiglu_check_array(arrays,
                           floats("norm.weight", layer->norm.weight, 1, layer->d_in, 0, OPTIONAL)));
    for (role which = GATE; which < ROLES; which++) {
        const operand *matrix = &layer->matrices[which];
        swiglu_matrix view;
        if (has_matrix(layer, which) && !matrix->packed)
            TRY(swiglu_check_matrix(arrays, names_of(layer, which), &matrix->view, matrix->rows,
                                    matrix->depth, &view));
    }
    arrays->count = listed;
    return SWIGLU_OK;
}
