/* Making and destroying layers. */
#include "infer/layer.h"

static void keep_floats(arena *home, const float **values, size_t count, size_t stride) {
    if (!*values) return;
    float *copy = take(home, saturating_product(count, sizeof *copy));
    if (!copy) return;
    for (size_t i = 0; i < count; i++) copy[i] = (*values)[i * stride];
    *values = copy;
}

/* Counts the layer's memory or, in an open arena, moves the layer there. */
static swiglu_layer *settle_layer(swiglu_layer layer, bool pack, const team *workers, arena *home) {
    swiglu_layer *settled = take(home, sizeof layer);
    for (role which = GATE; pack && which < ROLES; which++) {
        operand *matrix = &layer.matrices[which];
        const memory_span lender = layer.lenders[which];
        if (has_matrix(&layer, which) && !matrix->packed) {
            /* A compressed matrix takes less than was counted, and leaves the end untouched. */
            uint8_t *strips = next_in_arena(home);
            take(home,
                 strips ? swiglu_pack_operand(matrix, strips, workers) : packed_bytes(matrix));
        }
        if ((uintptr_t)matrix->view.bias - (uintptr_t)lender.start < lender.bytes) continue;
        keep_floats(home, &matrix->view.bias, matrix->rows, matrix->view.bias_stride);
        matrix->view.bias_stride = matrix->view.bias ? 1 : 0;
    }
    if (pack) keep_floats(home, &layer.norm.weight, layer.d_in, 1);
    layer.home = *home;
    if (settled) *settled = layer;
    return settled;
}

static swiglu_status count_layer_bytes(const swiglu_layer *layer, bool pack, size_t *bytes) {
    REQUIRE(bytes, "bytes");
    arena counted = {0};
    settle_layer(*layer, pack, NULL, &counted);
    TRY(swiglu_check_size("the layer", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

static swiglu_status create_described(const swiglu_layer *described, const swiglu_layer_desc *desc,
                                      array_list *arrays, swiglu_layer **layer) {
    team workers;
    size_t bytes;
    arena home;
    TRY(swiglu_make_team(desc->threads, desc->parallel_for, desc->pool, &workers));
    TRY(count_layer_bytes(described, wants_packing(desc), &bytes));
    TRY(swiglu_check_buffer(arrays, "memory", desc->memory, desc->memory_bytes, bytes, WRITTEN));
    TRY(swiglu_open_arena(&home, desc->memory, bytes, "the layer"));
    *layer = settle_layer(*described, wants_packing(desc), &workers, &home);
    if (desc->memory) swiglu_close_arena(&home); /* as such a layer need never be destroyed */
    return SWIGLU_OK;
}

swiglu_status swiglu_layer_bytes(const swiglu_config *config, const swiglu_layer_desc *desc,
                                 size_t *bytes) {
    swiglu_layer described;
    array_list arrays;
    TRY(swiglu_describe_layer(config, desc, &arrays, &described));
    return count_layer_bytes(&described, wants_packing(desc), bytes);
}

swiglu_status swiglu_layer_create(const swiglu_config *config, const swiglu_layer_desc *desc,
                                  swiglu_layer **layer) {
    swiglu_layer described;
    array_list arrays;
    TRY(swiglu_describe_layer(config, desc, &arrays, &described));
    REQUIRE(layer, "layer");
    return create_described(&described, desc, &arrays, layer);
}

void swiglu_layer_destroy(swiglu_layer *layer) {
    if (layer && layer->home.owned) swiglu_close_arena(&layer->home);
}

swiglu_status swiglu_linear_bytes(const swiglu_linear_desc *desc, size_t *bytes) {
    swiglu_layer_desc as_layer;
    swiglu_layer described;
    array_list arrays;
    TRY(swiglu_describe_linear(desc, &as_layer, &arrays, &described));
    return count_layer_bytes(&described, wants_packing(&as_layer), bytes);
}

swiglu_status swiglu_linear_create(const swiglu_linear_desc *desc, swiglu_linear **linear) {
    swiglu_layer_desc as_layer;
    swiglu_layer described;
    array_list arrays;
    TRY(swiglu_describe_linear(desc, &as_layer, &arrays, &described));
    REQUIRE(linear, "linear");
    swiglu_layer *layer;
    TRY(create_described(&described, &as_layer, &arrays, &layer));
    *linear = (swiglu_linear *)layer;
    return SWIGLU_OK;
}

swiglu_status swiglu_linear_used_bytes(const swiglu_linear *linear, size_t *bytes) {
    REQUIRE(linear, "linear");
    REQUIRE(bytes, "bytes");
    *bytes = arena_bytes(&linear->layer.home);
    return SWIGLU_OK;
}

void swiglu_linear_destroy(swiglu_linear *linear) { swiglu_layer_destroy((swiglu_layer *)linear); }
